// Package label is what a claim tells operators about its request. A store keeps
// it, in the clear, for as long as the request runs or its outcome is unknown.
package label

import (
	"crypto/sha256"
	"encoding/binary"
	"strings"
	"time"

	"github.com/caddyrequestguard/caddy-requestguard/checker"
	"github.com/caddyrequestguard/caddy-requestguard/internal/fingerprint"
)

// Label describes a request.
type Label struct {
	// Method and Path are cut off when they are stored. Path comes from PathOf.
	Method, Path string
	Started      time.Time
	// Key is zero for a request without an idempotency key.
	Key    KeyTag
	DryRun bool

	// A request whose response sets cookies can have a second claim, its alias.
	// Twin is the id of the other claim of the two, and zero if there is only one.
	Twin    checker.ID
	IsAlias bool
}

// KeyTag is a short digest by which a request can be found from its host and key, whoever sent it.
type KeyTag [8]byte

// TagOf returns the tag of a key. host is spelled as exchange.SiteOf does.
func TagOf(host, key string) KeyTag {
	var buffer [128]byte
	text := append(append(append(buffer[:0], host...), ' '), key...)
	digest := sha256.Sum256(text)
	return KeyTag(digest[:])
}

// PathOf returns what a label may show of a request's escaped path.
func PathOf(path, key string) string {
	const maxRead = 8 * maxPath // more than is stored, since masks shorten a path
	if len(path) > maxRead {
		path = path[:strings.LastIndexByte(path[:maxRead], '/')+1] + ellipsis
	}
	return fingerprint.PublicPath(path, key)
}

// A stored label is the version, the flags, the start in milliseconds since 1970, the
// key's tag, the twin if there is one, and the method and path with a space between them.
const (
	version   = 1
	startedAt = 2
	keyAt     = 10
	twinAt    = 18

	maxMethod = 16
	maxPath   = 128
	ellipsis  = "..."
)

// This stops the build if a label could be too long for a store.
const _ = uint(checker.MaxLabel - (twinAt + len(checker.ID{}) + maxMethod + 1 + maxPath))

const (
	dryRunFlag = 1 << iota
	twinFlag
	aliasFlag
)

// Encode returns the label as a store keeps it.
func (l *Label) Encode() string {
	var buffer [checker.MaxLabel]byte
	out := binary.LittleEndian.AppendUint64(append(buffer[:0], version, 0), uint64(l.Started.UnixMilli()))
	out = append(out, l.Key[:]...)
	if l.DryRun {
		out[1] |= dryRunFlag
	}
	if l.IsAlias {
		out[1] |= aliasFlag
	}
	if l.Twin != (checker.ID{}) {
		out[1] |= twinFlag
		out = append(out, l.Twin[:]...)
	}
	out = append(appendCut(out, l.Method, maxMethod), ' ')
	return string(appendCut(out, l.Path, maxPath))
}

func appendCut(out []byte, text string, limit int) []byte {
	if len(text) > limit {
		return append(append(out, text[:limit-len(ellipsis)]...), ellipsis...)
	}
	return append(out, text...)
}

// Decode returns the zero label for what it cannot read, as for a claim of an earlier release, which has none.
func Decode(stored string) (l Label) {
	if len(stored) < twinAt || stored[0] != version {
		return l
	}
	flags, rest := stored[1], stored[twinAt:]
	l.Started = time.UnixMilli(int64(binary.LittleEndian.Uint64([]byte(stored[startedAt:keyAt])))).UTC()
	copy(l.Key[:], stored[keyAt:])
	l.DryRun, l.IsAlias = flags&dryRunFlag != 0, flags&aliasFlag != 0
	if flags&twinFlag != 0 {
		rest = rest[copy(l.Twin[:], rest):]
	}
	l.Method, l.Path, _ = strings.Cut(rest, " ")
	return l
}
