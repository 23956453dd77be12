// Package statefile keeps a copy of some state in memory in a file, so that the
// state outlives the process. Nothing that changes the state waits for the disk.
//
// The file begins with a snapshot of the state. Twice a second, the records that
// changed are appended, and a later record replaces an earlier one of the same
// thing. Whenever the file has grown too large, has been lost or could not be
// written, a new snapshot takes its place.
package statefile

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/gofrs/flock"
)

const (
	savePeriod = 500 * time.Millisecond
	// A file may grow to twice the size of its snapshot, and by this much more.
	slackBytes = 4 << 20
	// maxDrift is how far the wall clock may be set before the file is told of it.
	maxDrift = time.Second
	// closeTimeout keeps a disk that hangs from holding up the end of the process.
	closeTimeout = 30 * time.Second
)

// These errors are reported for conditions that a File gets over by itself.
var (
	// ErrLost says that someone deleted or changed the file. It is written anew.
	ErrLost = errors.New("it was deleted or changed")
	// ErrDamaged says that a part of the file could not be read. What comes before that part is restored.
	ErrDamaged = errors.New("it is damaged")
	// ErrLocked says that another process writes the file. This one takes over when that ends.
	ErrLocked = errors.New("another process is using it")
)

// State is what a File keeps. The File calls one method at a time.
type State interface {
	// Now is the clock of the times in the records. It must never be set.
	Now() time.Duration
	// Changes returns a record of each thing that changed since the last call.
	// complete is false if there were too many to keep track of.
	Changes() (records []byte, complete bool)
	// Snapshot yields records of the whole state, in parts.
	Snapshot(yield func(records []byte) bool)
	// Restore takes in the records of another process, oldest first. Adding shift
	// to a time in them gives that time on the clock of Now.
	Restore(records []byte, shift time.Duration) error
}

// File keeps a State at a path. It also uses that path with ".lock" and ".new" added.
type File struct {
	path   string
	format Format
	state  State
	report func(error)
	lock   *flock.Flock

	start   sync.Once
	stop    chan struct{}
	stopped chan struct{}

	// Once the file is started, the fields below belong to its goroutine.
	ticker *time.Ticker
	// needed is set once there is something to keep. Until then nothing is created.
	needed bool
	// known is the file as this process last read or wrote it, or nil.
	known fs.FileInfo
	// current says that the file is this process's own, and lacks no change.
	current  bool
	maxBytes int64
	// offset is that of the clocks in the file's last frame.
	offset time.Duration
	// failure is the last error that was reported, until a snapshot succeeds.
	failure string
	retryAt time.Time
}

// Open restores state from the file at path, if there is one, and writes nothing.
// report gets each new problem, and nil when the file is in order again. No
// problem is fatal: the state in memory stays as it is.
func Open(path string, format Format, state State, report func(error)) *File {
	f := &File{
		path: path, format: format, state: state, report: report,
		lock: flock.New(path + ".lock"), stop: make(chan struct{}), stopped: make(chan struct{}),
	}
	if err := f.restore(); err != nil {
		f.fail(err)
	}
	return f
}

// Start begins to save the state in the background. Later calls do nothing.
func (f *File) Start() { f.start.Do(func() { go f.run() }) }

// Close saves the whole state and gives up the file. It must be called only once,
// and writes nothing if Start was never called.
func (f *File) Close() {
	f.start.Do(func() { close(f.stopped) })
	close(f.stop)
	select {
	case <-f.stopped:
	case <-time.After(closeTimeout):
		f.report(fmt.Errorf("%s: the last write has not ended after %v", f.path, closeTimeout))
	}
}

func (f *File) run() {
	defer close(f.stopped)
	defer f.lock.Close()
	f.ticker = time.NewTicker(savePeriod)
	defer f.ticker.Stop()
	for {
		f.save()
		select {
		case <-f.ticker.C:
		case <-f.stop:
			f.saveAll()
			return
		}
	}
}

// save appends the changes, and writes a snapshot if that is not enough.
func (f *File) save() {
	records, complete := f.state.Changes()
	f.appendChanges(records)
	if !complete {
		f.current = false
	}
	if !f.needed {
		_, err := os.Stat(f.path)
		f.needed = len(records) > 0 || err == nil
	}
	due := !f.current || f.known.Size() > f.maxBytes
	if f.needed && due && !time.Now().Before(f.retryAt) {
		f.replace()
	}
}

// saveAll writes a last snapshot, which also has what Changes leaves out.
func (f *File) saveAll() {
	for records := range f.state.Snapshot {
		if f.needed || len(records) > 0 {
			f.needed = true
			break
		}
	}
	if f.needed {
		changes, _ := f.state.Changes()
		f.appendChanges(changes) // a full disk may take these, and no snapshot
		f.failure = ""           // so that even a known problem is reported, now that it costs the state
		f.replace()
	}
}

// fail reports an error, unless it is the same as the last one, and asks for a snapshot.
func (f *File) fail(err error) {
	f.current = false
	f.warn(err)
}

func (f *File) warn(err error) {
	if err.Error() != f.failure {
		f.failure = err.Error()
		f.report(fmt.Errorf("%s: %w", f.path, err))
	}
}

func (f *File) clocks() clocks {
	return clocks{wall: time.Duration(time.Now().UnixNano()), state: f.state.Now()}
}

// isKnown reports whether the file is as this process last read or wrote it.
func (f *File) isKnown() bool {
	info, err := os.Stat(f.path)
	return err == nil && f.known != nil && os.SameFile(info, f.known) &&
		info.Size() == f.known.Size() && info.ModTime().Equal(f.known.ModTime())
}

// holdsLock reports false also if the locked file was deleted, since another process can then lock a new one.
func (f *File) holdsLock() bool {
	held, heldErr := f.lock.Stat()
	named, namedErr := os.Stat(f.lock.Path())
	return f.lock.Locked() && heldErr == nil && namedErr == nil && os.SameFile(held, named)
}

// acquire makes this process the only one that writes the file.
func (f *File) acquire() error {
	if f.holdsLock() {
		return nil
	}
	if err := errors.Join(f.lock.Unlock(), os.MkdirAll(filepath.Dir(f.path), 0o700)); err != nil {
		return err
	}
	locked, err := f.lock.TryLock()
	if err == nil && !locked {
		return ErrLocked
	}
	return err
}

// restore reads the file into the state. After an error the file must not be overwritten.
func (f *File) restore() error {
	file, err := os.Open(f.path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	data := make([]byte, info.Size())
	if _, err := io.ReadFull(file, data); err != nil {
		return err
	}
	c, err := f.format.decode(data)
	if err != nil {
		return err
	}
	now := f.clocks()
	// If the wall clock was set back, no time counts as passed, so nothing expires early.
	elapsed := max(0, now.wall-c.last.wall)
	for _, records := range c.records {
		if err := f.state.Restore(records, now.state-elapsed-c.last.state); err != nil {
			f.warn(fmt.Errorf("%w: %w", ErrDamaged, err))
		}
	}
	if c.unreadable > 0 {
		f.warn(fmt.Errorf("%w: its last %d bytes cannot be read", ErrDamaged, c.unreadable))
	}
	f.known = info
	return nil
}
