package statefile

import (
	"errors"
	"io/fs"
	"os"
	"time"
)

// appendChanges checks that the file is still current, and if so adds a frame to
// it. It does not sync: what is written outlives the process, and a slow sync
// would hold up the next frame.
func (f *File) appendChanges(records []byte) {
	if f.current && (!f.holdsLock() || !f.isKnown()) {
		f.fail(ErrLost)
	}
	now := f.clocks()
	wallClockWasSet := (now.offset() - f.offset).Abs() > maxDrift
	if !f.current || len(records) == 0 && !wallClockWasSet {
		return
	}
	file, err := os.OpenFile(f.path, os.O_WRONLY|os.O_APPEND, 0)
	if err == nil {
		_, err = file.Write(encodeFrame(now, records))
		err = errors.Join(err, file.Close(), f.remember())
	}
	if err != nil {
		f.fail(err) // a part of the frame may be there, and would hide all later ones
		return
	}
	f.offset = now.offset()
}

// remember notes the file as it is now, so that a change by someone else shows.
func (f *File) remember() (err error) {
	f.known, err = os.Stat(f.path)
	return err
}

// replace puts a new snapshot in the file's place.
func (f *File) replace() {
	began := time.Now()
	err := f.acquire()
	if err == nil && !f.isKnown() {
		err = f.restore() // the process that had the lock may have written more
	}
	if err == nil {
		err = f.writeSnapshot()
	}
	if err != nil {
		f.fail(err)
		// Trying again and again on a full disk takes at most a fifth of the time.
		f.retryAt = time.Now().Add(4 * time.Since(began))
		return
	}
	if f.failure != "" {
		f.failure = ""
		f.report(nil)
	}
}

// writeSnapshot writes a new file beside the old one, and then renames it, so
// that a crash at any point leaves one of them whole.
func (f *File) writeSnapshot() error {
	path := f.path + ".new"
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	offset := f.clocks().offset()
	err = errors.Join(f.fill(file), file.Close())
	if err == nil {
		err = os.Rename(path, f.path)
	}
	if err != nil {
		_ = os.Remove(path) // it only takes space, and the first error names the cause
		return err
	}
	if err := f.remember(); err != nil {
		return err
	}
	f.current, f.offset = true, offset
	f.maxBytes = 2*f.known.Size() + slackBytes
	return nil
}

// fill writes the snapshot to a new file, and syncs it. That can take seconds,
// so the changes go on being saved meanwhile, to both files.
func (f *File) fill(file *os.File) error {
	_, err := file.Write(f.format.header())
	write := func(records []byte) {
		if err == nil && len(records) > 0 {
			_, err = file.Write(encodeFrame(f.clocks(), records))
		}
	}
	saveChanges := func() {
		records, complete := f.state.Changes()
		f.appendChanges(records)
		write(records)
		if !complete {
			err = errors.New("the state changes faster than it can be written")
		}
	}
	for records := range f.state.Snapshot {
		write(records)
		if err != nil {
			return err
		}
		select {
		case <-f.ticker.C:
			saveChanges()
		default:
		}
	}
	synced := make(chan error)
	go func() { synced <- file.Sync() }()
	for {
		select {
		case <-f.ticker.C:
			saveChanges()
		case syncErr := <-synced:
			return errors.Join(err, syncErr)
		}
	}
}
