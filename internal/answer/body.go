package answer

import (
	"bufio"
	"errors"
	"io"
	"iter"
	"net/http"
	"strings"

	"github.com/caddyrequestguard/caddy-requestguard/internal/fingerprint"
	"github.com/caddyrequestguard/caddy-requestguard/internal/httpbody/capture"
)

// Body finds values in the body of an answer, as that is written to it. The body may
// be compressed, and be one JSON document, several, or server-sent events with one each.
//
// Call Seek, Open, Write and Close in that order. The zero value is ready to use.
type Body struct {
	search  fingerprint.JSONSearch
	seekers []*seeker

	// Decompressors and the scanner pull their input, and a response is pushed. So
	// they run as a coroutine, which resume runs until it has read all of chunk.
	resume func() (struct{}, bool)
	stop   func()
	chunk  []byte
	// isUndecodable is set if the compression is unknown or broken.
	isUndecodable bool
}

type seeker struct {
	found func(text string)
	// last is the latest value that the current document has for it, if hasValue.
	last     string
	hasValue bool
}

// Seek calls found after each whole document, with the last value at path that is wanted, if there is one.
func (b *Body) Seek(path string, isWanted func(text string) bool, found func(text string)) {
	s := &seeker{found: found}
	b.seekers = append(b.seekers, s)
	b.search.Add(path, func(value fingerprint.Value) {
		if !value.IsOpaque && isWanted(value.Text) {
			s.last, s.hasValue = value.Text, true
		}
	})
}

// IsSought reports whether Seek was called.
func (b *Body) IsSought() bool { return len(b.seekers) > 0 }

// Open takes the body's format from the headers of its answer. Close must follow.
func (b *Body) Open(header http.Header) {
	coding := strings.ToLower(strings.Join(header["Content-Encoding"], ","))
	isEvents := strings.HasPrefix(strings.ToLower(header.Get("Content-Type")), "text/event-stream")
	b.resume, b.stop = iter.Pull(func(pause func(struct{}) bool) {
		decoded, ok := capture.Decode(coding, readerFunc(func(p []byte) (int, error) { return b.readChunk(p, pause) }))
		if !ok {
			b.isUndecodable = true
			return
		}
		defer decoded.Close()
		source := readerFunc(func(p []byte) (int, error) {
			n, err := decoded.Read(p)
			if n > 0 { // a real error comes again, and Brotli gives a false one if its last bytes come one by one
				return n, nil
			}
			b.isUndecodable = b.isUndecodable || err != nil && !errors.Is(err, io.EOF)
			return 0, err
		})
		if isEvents {
			b.scanEvents(source)
		} else {
			b.scan(source)
		}
	})
}

// Write returns once all that p completes has been found. It never fails.
func (b *Body) Write(p []byte) (int, error) {
	b.chunk = p
	b.resume()
	b.chunk = nil
	return len(p), nil
}

// Close reads what the decompressor has held back. It reports whether all could be
// decompressed. It may be called again, and without Open.
func (b *Body) Close() (wasReadable bool) {
	if b.stop != nil {
		b.stop()
	}
	return !b.isUndecodable
}

func (b *Body) readChunk(p []byte, pause func(struct{}) bool) (int, error) {
	for len(b.chunk) == 0 {
		isOpen := pause(struct{}{})
		if !isOpen {
			return 0, io.EOF
		}
	}
	n := copy(p, b.chunk)
	b.chunk = b.chunk[n:]
	return n, nil
}

func (b *Body) scanEvents(source io.Reader) {
	stream := events{lines: bufio.NewReader(source), hasEnded: true}
	for stream.next() {
		b.scan(&stream)
	}
}

// scan stops at anything that is not JSON, such as a page or the event [DONE].
func (b *Body) scan(source io.Reader) {
	for _, s := range b.seekers { // a malformed document says nothing
		s.hasValue = false
	}
	_ = b.search.Run(source, b.documentEnded)
}

func (b *Body) documentEnded() {
	for _, s := range b.seekers {
		if s.hasValue {
			s.hasValue = false
			s.found(s.last)
		}
	}
}

type readerFunc func(p []byte) (int, error)

func (read readerFunc) Read(p []byte) (int, error) { return read(p) }
