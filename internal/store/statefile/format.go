package statefile

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"time"
)

// A file is a header line, which names its kind and version, and then frames:
//
//	4 bytes  the CRC-32C of the rest of the frame
//	8 bytes  the length of the records
//	8 bytes  the wall clock when the frame was written, in nanoseconds since 1970
//	8 bytes  State.Now at the same moment, in nanoseconds
//	         the records
//
// Numbers are big-endian. One process writes the whole file, so the times in all
// records are of one State.Now, and the last frame relates that to the wall clock.
const (
	checksumBytes  = 4
	frameHeadBytes = checksumBytes + 3*8
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Format names the records of a file.
type Format struct {
	Name    string
	Version int
}

func (f Format) prefix() string { return "request_guard " + f.Name + " " }

func (f Format) header() []byte { return fmt.Appendf(nil, "%s%d\n", f.prefix(), f.Version) }

// clocks are the wall clock and State.Now, read at the same moment.
type clocks struct {
	wall  time.Duration // since 1970
	state time.Duration
}

// offset stays the same until someone sets the wall clock, or the machine sleeps.
func (c clocks) offset() time.Duration { return c.wall - c.state }

func encodeFrame(at clocks, records []byte) []byte {
	frame := make([]byte, checksumBytes, frameHeadBytes+len(records))
	for _, n := range [...]uint64{uint64(len(records)), uint64(at.wall), uint64(at.state)} {
		frame = binary.BigEndian.AppendUint64(frame, n)
	}
	frame = append(frame, records...)
	binary.BigEndian.PutUint32(frame, crc32.Checksum(frame[checksumBytes:], castagnoli))
	return frame
}

// contents are the whole frames of a file.
type contents struct {
	records [][]byte // of each frame
	last    clocks   // of the last frame
	// unreadable is the number of bytes after the last whole frame.
	unreadable int
}

// decode reads up to the first frame that is cut short or damaged. It fails only
// for another version of the format, since that file must not be overwritten.
func (f Format) decode(data []byte) (contents, error) {
	frames, ok := bytes.CutPrefix(data, f.header())
	if !ok {
		var version int
		start := string(data[:min(len(data), 2*len(f.header()))])
		if _, err := fmt.Sscanf(start, f.prefix()+"%d\n", &version); err == nil && version != f.Version {
			return contents{}, fmt.Errorf("it has format version %d, and this release reads version %d", version, f.Version)
		}
		return contents{unreadable: len(data)}, nil
	}
	var c contents
	for len(frames) >= frameHeadBytes {
		number := func(i int) uint64 { return binary.BigEndian.Uint64(frames[checksumBytes+8*i:]) }
		if number(0) > uint64(len(frames)-frameHeadBytes) {
			break
		}
		end := frameHeadBytes + number(0)
		if crc32.Checksum(frames[checksumBytes:end], castagnoli) != binary.BigEndian.Uint32(frames) {
			break
		}
		c.records = append(c.records, frames[frameHeadBytes:end])
		c.last = clocks{wall: time.Duration(number(1)), state: time.Duration(number(2))}
		frames = frames[end:]
	}
	c.unreadable = len(frames)
	return c, nil
}
