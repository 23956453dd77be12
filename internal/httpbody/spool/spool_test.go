package spool

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"testing"
	"testing/iotest"

	"github.com/caddyrequestguard/caddy-requestguard/internal/bounded/quota"
)

func TestBodiesComeBackWholeAndLeaveNothing(t *testing.T) {
	t.Setenv("TMPDIR", t.TempDir())
	for _, memory := range []int64{64 << 20, 0} {
		for _, size := range []int{0, 1, 2 << 10, 40 << 10, MemoryLimit, MemoryLimit + 1, 3 << 20} {
			for _, declared := range []int64{int64(size), -1} {
				room, want := &Room{quota.New(memory), quota.New(64 << 20)}, make([]byte, size)
				_, _ = rand.NewChaCha8([32]byte{}).Read(want)
				var body Body
				err := body.Fill(iotest.HalfReader(bytes.NewReader(want)), declared, int64(size), room, "")
				if _, inMemory := body.Bytes(); err != nil || memory > 0 && inMemory != (size <= MemoryLimit) {
					t.Errorf("%d bytes: %v, in memory = %v", size, err, inMemory)
				}
				for _, reader := range []io.Reader{body.Open(), &body} {
					if got, err := io.ReadAll(reader); err != nil || !bytes.Equal(got, want) {
						t.Errorf("%d bytes came back as %d: %v", size, len(got), err)
					}
				}
				files, _ := os.ReadDir(os.TempDir())
				if body.Free(); room.Memory.Used() != 0 || room.Disk.Used() != 0 || len(files) > 0 {
					t.Errorf("%d bytes left %d in memory, %d on disk and %d files", size, room.Memory.Used(), room.Disk.Used(), len(files))
				}
			}
		}
	}
}

func TestBounds(t *testing.T) {
	room := &Room{quota.New(0), quota.New(4 << 20)}
	fill := func(size, declared, limit int64, client string) error {
		return new(Body).Fill(bytes.NewReader(make([]byte, size)), declared, limit, room, client)
	}
	if declared, chunked := fill(0, 11, 10, ""), fill(11, -1, 10, ""); !errors.Is(declared, ErrTooLarge) || !errors.Is(chunked, ErrTooLarge) {
		t.Errorf("over the limit: %v and %v", declared, chunked)
	}
	if err := fill(5<<20, -1, 1<<30, "hog"); !errors.Is(err, ErrNoRoom) {
		t.Errorf("over the disk quota: %v", err)
	}
	if err := fill(60<<10, -1, 1<<30, "other"); err != nil {
		t.Errorf("one client used up another's room: %v", err)
	}
}

func TestAFreedOrClosedBodyIsNeverTakenForAShortOne(t *testing.T) {
	for _, end := range []func(*Body){(*Body).Free, func(b *Body) { _ = b.Close() }} {
		var body Body
		if err := body.Fill(bytes.NewReader([]byte("abc")), 3, 3, new(Room), ""); err != nil {
			t.Fatal(err)
		}
		end(&body)
		if _, err := io.ReadAll(&body); err == nil {
			t.Error("no error")
		}
	}
}
