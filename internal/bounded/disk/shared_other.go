//go:build !linux

package disk

func isShared(string) bool { return false }
