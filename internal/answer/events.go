package answer

import (
	"bufio"
	"bytes"
	"errors"
	"io"
)

// events reads the data of server-sent events, one event at a time and in flat memory.
type events struct {
	lines *bufio.Reader
	// data is the unread part of the latest piece of a line.
	data []byte
	// inLine is set in the middle of a long line, and inData if the line holds data.
	inLine, inData bool
	// hasEnded is set at the end of an event.
	hasEnded bool
}

// next skips the rest of the event, and reports whether more follows.
func (e *events) next() bool {
	for !e.hasEnded {
		e.readPiece()
	}
	e.data, e.hasEnded = nil, false
	_, err := e.lines.Peek(1)
	return err == nil
}

// Read gives the current event's data.
func (e *events) Read(p []byte) (int, error) {
	for len(e.data) == 0 {
		if e.hasEnded {
			return 0, io.EOF
		}
		e.readPiece()
	}
	n := copy(p, e.data)
	e.data = e.data[n:]
	return n, nil
}

// readPiece reads a line, or as much of it as the buffer holds.
func (e *events) readPiece() {
	piece, err := e.lines.ReadSlice('\n')
	if !e.inLine {
		e.hasEnded = len(bytes.TrimRight(piece, "\r\n")) == 0
		piece, e.inData = bytes.CutPrefix(piece, []byte("data:"))
	}
	e.inLine = errors.Is(err, bufio.ErrBufferFull)
	e.hasEnded = e.hasEnded || err != nil && !e.inLine
	if e.inData {
		e.data = piece
	}
}
