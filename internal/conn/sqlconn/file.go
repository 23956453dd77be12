package sqlconn

import (
	"database/sql"
	"errors"
	"os"
	"path/filepath"
	"time"
)

// watchInterval is how often an open SQLite file is checked.
const watchInterval = time.Second

// watchedFile is an open SQLite file. If someone deletes it, SQLite goes on using
// the open copy without a word, and all is lost when the process ends. So we check
// that the path still names the file, and otherwise write the open copy back.
type watchedFile struct {
	path string
	// anchor is a connection that is never replaced, and so keeps a deleted file readable.
	anchor *sql.DB
	// main and log identify the database file and its write-ahead log.
	main, log os.FileInfo
}

// openFile creates the file if it is missing, opens it, and starts to watch it.
func (p *pools) openFile() error {
	path := p.source.path
	if err := createPrivate(path); err != nil {
		return err
	}
	f := &watchedFile{path: path, anchor: openSQLite(path, sqliteAnchor, 1)}
	// The page size applies only to a new file. With the usual 4 kB, rows of 1 kB would leave
	// a fifth of each page empty. The SELECT opens the log.
	_, err := f.anchor.Exec("PRAGMA page_size = 8192; PRAGMA journal_mode = WAL; SELECT COUNT(*) FROM sqlite_schema")
	if err == nil {
		f.main, err = os.Stat(path)
	}
	if err == nil {
		f.path, err = filepath.EvalSymlinks(path) // the log lies beside the target of a link
	}
	if err == nil {
		f.log, err = os.Stat(f.path + "-wal")
	}
	if err != nil {
		return errors.Join(err, f.anchor.Close())
	}
	p.file = f
	p.checkLater(f, watchInterval)
	return nil
}

// createPrivate creates a missing file, so that only its owner can read it; SQLite
// would let everyone. It never opens an existing file, because closing any
// descriptor of a file drops the locks that SQLite holds on it.
func createPrivate(path string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_CREATE|os.O_EXCL, 0o600)
	if errors.Is(err, os.ErrExist) {
		return nil
	}
	if err != nil {
		return err
	}
	return file.Close()
}

// checkLater checks the file after a pause, and again for as long as it is open.
func (p *pools) checkLater(f *watchedFile, pause time.Duration) {
	time.AfterFunc(pause, func() {
		began := time.Now()
		if f.lost() {
			p.exclusively(func() {
				if p.file == f {
					p.restoreFile()
				}
			})
		}
		// A copy that fails after a long time, as on a full disk, must not block all work.
		pause := max(watchInterval, 10*time.Since(began))
		if f.anchor.Ping() == nil {
			p.checkLater(f, pause)
		}
	})
}

// lost reports whether the file or its log was deleted or replaced.
func (f *watchedFile) lost() bool { return gone(f.path, f.main) || gone(f.path+"-wal", f.log) }

// gone reports whether path no longer names a file.
func gone(path string, file os.FileInfo) bool {
	now, err := os.Stat(path)
	return errors.Is(err, os.ErrNotExist) || err == nil && !os.SameFile(now, file)
}

// restoreFile puts a lost file in order and reports that. The caller holds the whole gate.
func (p *pools) restoreFile() {
	err := p.reopenFile()
	if p.fileLost != nil {
		p.fileLost(p.source.path, err)
	}
}

// reopenFile writes a deleted file back, and connects anew. If another file has
// taken its place, such as a backup, that one is used.
func (p *pools) reopenFile() error {
	f := p.file
	_, err := os.Stat(f.path)
	deleted := errors.Is(err, os.ErrNotExist)
	copyPath := f.path + ".restoring"
	if deleted {
		defer os.Remove(copyPath)
		if err := f.copyTo(copyPath); err != nil {
			return err
		}
	}
	// SQLite would apply the old log to whichever file has the name now.
	staleLog := deleted || gone(f.path, f.main) && !gone(f.path+"-wal", f.log)
	err = p.closeConnections()
	if staleLog {
		err = errors.Join(err, os.RemoveAll(f.path+"-wal"), os.RemoveAll(f.path+"-shm"))
	}
	if deleted {
		err = errors.Join(err, os.Rename(copyPath, f.path))
	}
	if p.closed {
		return err
	}
	p.writer, p.reader = p.source.open()
	p.ready.Clear()
	return errors.Join(err, p.openFile())
}

func (f *watchedFile) copyTo(path string) error {
	if err := errors.Join(os.RemoveAll(path), createPrivate(path)); err != nil {
		return err
	}
	_, err := f.anchor.Exec("VACUUM INTO ?", path)
	return err
}
