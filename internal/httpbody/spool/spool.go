// Package spool holds a request body while it is fingerprinted, in memory or
// on disk, and then gives it to the backend byte for byte.
package spool

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"runtime"
	"sync"

	"github.com/caddyrequestguard/caddy-requestguard/internal/bounded/quota"
)

// MemoryLimit is the largest body that waits in memory.
const MemoryLimit = 1 << 20

// Why Fill stopped, other than that the client's body could not be read.
var (
	ErrTooLarge = errors.New("the body is too large")
	ErrNoRoom   = errors.New("no room for the body")
)

// Each buffer has a byte to spare, to see the end of a body that just fits.
var sizes = [...]int{2 << 10, 8 << 10, 32 << 10, 128 << 10, 512 << 10, MemoryLimit + 1}

var pools [len(sizes)]sync.Pool

// freeClass is the largest buffer that needs no quota: it is of the size of
// the connection's own.
const freeClass = 2

// Room bounds all bodies together.
type Room struct{ Memory, Disk *quota.Quota }

// Body is an io.ReadCloser. A proxy's transport may read it after the handler
// has returned, so Free and Read exclude each other.
type Body struct {
	room  *Room
	share quota.Share

	mu            sync.Mutex
	buffer        *[]byte
	class         int
	tail          []byte // in buffer: the bytes that follow those in file
	file          *os.File
	onDisk        int64
	read          int64
	freed, closed bool
}

// Fill reads source to its end. declared is its length, or negative. After an
// error the body holds what was read so far.
func (b *Body) Fill(source io.Reader, declared, limit int64, room *Room, client string) error {
	if declared > limit {
		return ErrTooLarge
	}
	b.room, b.share = room, quota.ShareOf(client)
	class := 0
	for class < len(sizes) && int64(sizes[class]) <= declared {
		class++
	}
	if !b.grow(class) && !b.grow(freeClass+1) {
		b.grow(freeClass)
	}
	for {
		n, err := source.Read(b.tail[len(b.tail):cap(b.tail)])
		b.tail = b.tail[:len(b.tail)+n]
		if b.Size() > limit {
			return ErrTooLarge
		}
		if err == io.EOF {
			return nil
		} else if err != nil {
			return err
		}
		if len(b.tail) == cap(b.tail) && (b.file != nil || declared > MemoryLimit || !b.grow(b.class+1)) {
			if err := b.spill(); err != nil {
				return fmt.Errorf("%w: %w", ErrNoRoom, err)
			}
		}
	}
}

func (b *Body) grow(class int) bool {
	if class >= len(sizes) || class > freeClass && !b.room.Memory.Acquire(b.share, int64(sizes[class])) {
		return false
	}
	buffer, ok := pools[class].Get().(*[]byte)
	if !ok {
		buffer = new(make([]byte, 0, sizes[class]))
	}
	tail := append(*buffer, b.tail...)
	b.releaseBuffer()
	b.buffer, b.class, b.tail = buffer, class, tail
	return true
}

func (b *Body) releaseBuffer() {
	if b.buffer == nil {
		return
	}
	if b.class > freeClass {
		b.room.Memory.Release(b.share, int64(sizes[b.class]))
	}
	pools[b.class].Put(b.buffer)
	b.buffer, b.tail = nil, nil
}

func (b *Body) spill() (err error) {
	if b.file == nil {
		if b.file, err = os.CreateTemp("", "request-guard-"); err != nil {
			return err
		}
		_ = os.Remove(b.file.Name()) // so that kill -9 leaves nothing; Free covers Windows
	}
	size := int64(len(b.tail))
	if !b.room.Disk.Acquire(b.share, size) {
		return errors.New("max_temp_disk is reached")
	}
	if _, err := b.file.Write(b.tail); err != nil {
		b.room.Disk.Release(b.share, size)
		return err
	}
	b.onDisk, b.tail = b.onDisk+size, b.tail[:0]
	return nil
}

// Size returns the number of bytes held.
func (b *Body) Size() int64 { return b.onDisk + int64(len(b.tail)) }

// Bytes returns the body if it is all in memory. They are valid until Free.
func (b *Body) Bytes() ([]byte, bool) { return b.tail, b.file == nil }

// readAt may read less than it could.
func (b *Body) readAt(p []byte, offset int64) (int, error) {
	if offset < b.onDisk {
		return b.file.ReadAt(p[:min(int64(len(p)), b.onDisk-offset)], offset)
	}
	n := copy(p, b.tail[offset-b.onDisk:])
	if offset+int64(n) == b.Size() {
		return n, io.EOF
	}
	return n, nil
}

// Open returns a reader from the start of the body, valid until Free.
func (b *Body) Open() io.Reader { return &cursor{body: b} }

type cursor struct {
	body   *Body
	offset int64
}

func (c *cursor) Read(p []byte) (int, error) {
	n, err := c.body.readAt(p, c.offset)
	c.offset += int64(n)
	return n, err
}

func (b *Body) Read(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed || b.freed && b.read >= 0 {
		return 0, http.ErrBodyReadAfterClose
	} else if b.read < 0 {
		return 0, io.EOF
	}
	n, err := b.readAt(p, b.read)
	if b.read += int64(n); errors.Is(err, io.EOF) {
		b.read = -1 // the transport asks once more, maybe after Free
	}
	return n, err
}

// Close ends reading, so that a proxy's second attempt cannot send the rest for the whole.
func (b *Body) Close() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.closed = true
	return nil
}

// Free gives back the memory and disk.
func (b *Body) Free() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.freed = true
	b.releaseBuffer()
	if b.file != nil {
		_ = b.file.Close()
		if runtime.GOOS == "windows" {
			_ = os.Remove(b.file.Name())
		}
		b.room.Disk.Release(b.share, b.onDisk)
		b.file = nil
	}
}
