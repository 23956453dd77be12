// Package capture watches a response on its way to the client, keeps a copy,
// and plays that back.
package capture

import (
	"bufio"
	"errors"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
)

// Listener hears of each stage of a response before the client can.
type Listener interface {
	// Began is called with the final status.
	Began(status int)
	// Completed is called ahead of the last bytes of a response of known
	// length. The end of any other reaches the client only after the handler returns.
	Completed()
}

// Writer is an http.ResponseWriter. It has no ReadFrom, which would bypass Write.
type Writer struct {
	http.ResponseWriter
	Listener Listener
	// Recorder, if set, gets a copy of the response.
	Recorder *Recorder
	// DrainLimit hides a client's leaving from the handler for this many bytes, so
	// that the response comes to its end. A longer one, or a stream, ends with its client.
	DrainLimit int64
	// DrainsAll hides it for any response, so the handler needs another bound.
	DrainsAll bool
	// Tap, if set, gets each part of the body just ahead of the client. The Listener may set it in Began.
	Tap io.Writer

	// Status is zero until the response begins.
	Status int

	isStream bool
	written  int64
	missing  int64 // bytes of the declared length, or negative
}

// Unwrap serves http.ResponseController.
func (w *Writer) Unwrap() http.ResponseWriter { return w.ResponseWriter }

// WriteHeader implements http.ResponseWriter.
func (w *Writer) WriteHeader(status int) {
	if w.Status != 0 {
		return
	}
	if status >= http.StatusOK || status == http.StatusSwitchingProtocols {
		w.begin(status)
	}
	w.ResponseWriter.WriteHeader(status)
}

// BeginIfNeeded notes the empty 200 that a handler which wrote nothing stands for.
func (w *Writer) BeginIfNeeded() {
	if w.Status == 0 {
		w.begin(http.StatusOK)
	}
}

// begin notes the start of the response without sending it.
func (w *Writer) begin(status int) {
	header := w.Header()
	w.Status, w.missing = status, -1
	w.isStream = status == http.StatusSwitchingProtocols ||
		strings.HasPrefix(header.Get("Content-Type"), "text/event-stream") || strings.HasPrefix(header.Get("Incremental"), "?1")
	if status == http.StatusNoContent || status == http.StatusNotModified {
		w.missing = 0
	} else if length := header.Get("Content-Length"); length != "" && header["Trailer"] == nil {
		if n, err := strconv.ParseInt(length, 10, 64); err == nil {
			w.missing = n
		}
	}
	if w.Recorder != nil {
		w.Recorder.lost = w.isStream
		w.Recorder.begin(status, header, w.missing)
	}
	w.Listener.Began(status)
	if w.missing == 0 {
		w.Listener.Completed()
	}
}

func (w *Writer) Write(p []byte) (int, error) {
	w.WriteHeader(http.StatusOK)
	if w.Recorder != nil && w.missing != 0 {
		w.Recorder.write(p)
	}
	if w.Tap != nil {
		_, _ = w.Tap.Write(p) // its trouble is not the client's
	}
	w.written += int64(len(p))
	if w.missing > 0 {
		w.missing = max(0, w.missing-int64(len(p)))
		if w.missing == 0 {
			w.Listener.Completed()
		}
	}
	n, err := w.ResponseWriter.Write(p)
	if err != nil && w.hides(err) {
		return len(p), nil
	}
	return n, err
}

// IsEndless reports whether the response is a stream, or is known to pass DrainLimit.
func (w *Writer) IsEndless() bool { return w.isStream || w.written+max(0, w.missing) > w.DrainLimit }

// CutShort reports that less was written than the response declared.
func (w *Writer) CutShort() bool { return w.missing > 0 }

// FlushError serves http.ResponseController.
func (w *Writer) FlushError() error {
	w.WriteHeader(http.StatusOK)
	if err := http.NewResponseController(w.ResponseWriter).Flush(); err != nil && !w.hides(err) {
		return err
	}
	return nil
}

// Flush implements http.Flusher.
func (w *Writer) Flush() { _ = w.FlushError() }

// hides reports whether an error means that the client has left, and the handler is not to know.
func (w *Writer) hides(err error) bool {
	if errors.Is(err, http.ErrBodyNotAllowed) || errors.Is(err, http.ErrContentLength) || errors.Is(err, http.ErrNotSupported) {
		return false
	}
	return w.DrainsAll || w.DrainLimit > 0 && !w.IsEndless()
}

// Hijack implements http.Hijacker.
func (w *Writer) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffered, err := http.NewResponseController(w.ResponseWriter).Hijack()
	if err == nil && w.Status == 0 {
		w.begin(http.StatusSwitchingProtocols)
	}
	return conn, buffered, err
}
