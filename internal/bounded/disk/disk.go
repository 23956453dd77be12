// Package disk asks the operating system about the file system that holds a directory.
package disk

import (
	"errors"
	"os"
	"path/filepath"
)

// Free returns the bytes that can still be written under dir, which need not exist yet.
func Free(dir string) (int64, error) { return free(nearestExisting(dir)) }

// IsShared reports whether dir is known to lie on a network file system. SQLite's
// locks and write-ahead log do not work between the machines that share one.
func IsShared(dir string) bool { return isShared(nearestExisting(dir)) }

func nearestExisting(dir string) string {
	for {
		_, err := os.Stat(dir)
		parent := filepath.Dir(dir)
		if !errors.Is(err, os.ErrNotExist) || parent == dir {
			return dir
		}
		dir = parent
	}
}
