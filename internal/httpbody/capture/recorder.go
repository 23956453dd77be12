package capture

import (
	"net/http"
	"slices"
	"strings"

	"github.com/caddyrequestguard/caddy-requestguard/internal/bounded/quota"
)

// freeBytes of a copy need no quota.
const freeBytes = 32 << 10

// Recorder keeps a copy of a response, within bounds.
type Recorder struct {
	limit    int64
	room     *quota.Quota
	share    quota.Share
	reserved int64

	entry    []field
	response Response
	lost     bool
}

// NewRecorder notes the headers that earlier handlers have set. They will set
// them afresh for a replay, so only what changes from here on is kept.
func NewRecorder(header http.Header, limit int64, room *quota.Quota, client string) *Recorder {
	r := &Recorder{limit: limit, room: room, share: quota.ShareOf(client), entry: make([]field, 0, len(header))}
	for name, values := range header {
		r.entry = append(r.entry, field{name: name, values: values})
	}
	return r
}

// begin copies the status and headers. length is that of the body, or negative.
func (r *Recorder) begin(status int, header http.Header, length int64) {
	r.response.status = status
	r.lost = r.lost || !r.reserve(length)
	if r.lost {
		return
	}
	r.response.header = make([]field, 0, len(header))
	for _, old := range r.entry {
		if _, kept := header[old.name]; !kept {
			r.response.header = append(r.response.header, field{name: old.name})
		}
	}
	for name, values := range header {
		f := field{name: name, values: values, adds: true}
		if i := slices.IndexFunc(r.entry, func(old field) bool { return old.name == name }); i >= 0 {
			old := r.entry[i].values
			f.adds = len(values) >= len(old) && slices.Equal(values[:len(old)], old)
			if f.adds {
				f.values = values[len(old):]
			}
		}
		// What is left of a budget would be stale in a replay.
		if len(f.values) > 0 && name != "Ratelimit" {
			f.values = slices.Clone(f.values)
			r.response.header = append(r.response.header, f)
		}
	}
}

// reserve makes the copy's buffer large enough for size bytes.
func (r *Recorder) reserve(size int64) bool {
	body := r.response.body
	if size > r.limit {
		return false
	} else if size <= int64(cap(body)) {
		return true
	}
	size = min(r.limit, max(size, 2*int64(cap(body))))
	if size > freeBytes {
		if !r.room.Acquire(r.share, size-r.reserved) {
			return false
		}
		r.reserved = size
	}
	r.response.body = append(make([]byte, 0, size), body...)
	return true
}

func (r *Recorder) write(p []byte) {
	if r.lost || !r.reserve(int64(len(r.response.body)+len(p))) {
		r.Free()
		return
	}
	r.response.body = append(r.response.body, p...)
}

// Response returns the copy, with the trailers that header now holds, or nil
// if there is no recorder, or the response was a stream or too large. It is valid until Free.
func (r *Recorder) Response(header http.Header) *Response {
	if r == nil || r.lost {
		return nil
	}
	for name, values := range header {
		if strings.HasPrefix(name, http.TrailerPrefix) {
			r.response.trailer = append(r.response.trailer, field{name: name, values: values})
		}
	}
	for _, names := range header["Trailer"] {
		for name := range strings.SplitSeq(names, ",") {
			name = http.CanonicalHeaderKey(strings.TrimSpace(name))
			r.response.trailer = append(r.response.trailer, field{name: name, values: header[name]})
		}
	}
	return &r.response
}

// Free drops the copy.
func (r *Recorder) Free() {
	if r.reserved > 0 {
		r.room.Release(r.share, r.reserved)
	}
	r.response, r.reserved, r.lost = Response{}, 0, true
}
