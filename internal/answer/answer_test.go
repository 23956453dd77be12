package answer

import (
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"fmt"
	"io"
	"net/http"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/zstd"
)

const eventStream = "text/event-stream"

func TestHeaderConditions(t *testing.T) {
	header := http.Header{"Set-Cookie": {"csrf=1", "session=2; Secure"}, "X-Empty": {""}}
	for condition, want := range map[Header]bool{
		{"set-cookie", ""}: true, {"X-Empty", ""}: true, {"X-Missing", ""}: false, {"X-Missing", "*"}: false,
		{"Set-Cookie", "csrf=1"}: true, {"Set-Cookie", "csrf"}: false, {"Set-Cookie", "CSRF=1"}: false,
		{"Set-Cookie", "session=*"}: true, {"Set-Cookie", "Secure*"}: false,
		{"Set-Cookie", "*Secure"}: true, {"Set-Cookie", "*session"}: false,
		{"Set-Cookie", "*=2*"}: true, {"Set-Cookie", "*=3*"}: false,
	} {
		conditions := Conditions{Headers: []Header{condition}}
		if conditions.MatchHead(http.StatusOK, header) != want {
			t.Errorf("%v: want %v", condition, want)
		}
	}
}

func TestJSONConditions(t *testing.T) {
	conditions := Conditions{JSON: []Member{{"code", "500"}, {"error.kind", "try later"}, {"ok", "false"}, {"data", "null"}}}
	for text, want := range map[string]bool{
		`{"code":500}`: true, `{"code":"500"}`: true, `{"code":5e2}`: true, "\ufeff" + `{ "c\u006fde" : 500.0 }`: true,
		`{"error":[{"kind":"x"},{"kind":"try\u0020later"}]}`: true, `{"ok":false}`: true, `{"data":null}`: true,
		`{"code":5000}`: false, `{"Code":500}`: false, `{"data":{"code":500}}`: false, `{"text":"\"code\":500"}`: false,
		`{"code":500,`: false, `<p>{"code":500}`: false, ``: false,
	} {
		var body Body
		matched := false
		conditions.Watch(&body, func() { matched = true })
		body.Open(nil)
		_, _ = io.WriteString(&body, text)
		if matched != want || !body.Close() {
			t.Errorf("%s: got %v before the end, want %v", text, matched, want)
		}
	}
}

// tokensIn writes a body in pieces of a size, and returns the values of usage.tokens.
func tokensIn(header http.Header, text []byte, size int) (found []string, wasReadable bool) {
	var body Body
	body.Seek("usage.tokens", func(text string) bool { return text != "null" }, func(text string) { found = append(found, text) })
	body.Open(header)
	for piece := range slices.Chunk(text, size) {
		_, _ = body.Write(piece)
	}
	wasReadable = body.Close()
	return found, wasReadable
}

type plain struct{ io.Writer }

func (plain) Close() error { return nil }

var compressors = map[string]func(io.Writer) io.WriteCloser{
	"":        func(w io.Writer) io.WriteCloser { return plain{w} },
	"GZIP":    func(w io.Writer) io.WriteCloser { return gzip.NewWriter(w) },
	"deflate": func(w io.Writer) io.WriteCloser { return zlib.NewWriter(w) },
	"br":      func(w io.Writer) io.WriteCloser { return brotli.NewWriter(w) },
	"zstd": func(w io.Writer) io.WriteCloser {
		encoder, _ := zstd.NewWriter(w, zstd.WithWindowSize(1<<16))
		return encoder
	},
}

func compress(coding, text string) []byte {
	var compressed bytes.Buffer
	w := compressors[coding](&compressed)
	_, _ = io.WriteString(w, text)
	_ = w.Close()
	return compressed.Bytes()
}

func TestEveryFormatInEveryCodingHoweverItIsCut(t *testing.T) {
	long := strings.Repeat("data: ", 4000)
	for _, c := range []struct{ contentType, text, want string }{
		{"application/json", `{"text":"` + long + `","usage":{"tokens":7}}`, "[7]"},
		{"application/json", `[{"usage":{"tokens":1}},{"usage":{"tokens":7}},{"usage":{"tokens":null}}]`, "[7]"},
		{"application/x-ndjson", "{\"usage\":{\"tokens\":1}}\n{}\n{\"usage\":{\"tokens\":7}}\n", "[1 7]"},
		{eventStream, "data: {\"usage\":null}\n\ndata: {\"usage\":{\"tokens\":7}}\n\ndata: [DONE]\n\n", "[7]"},
		{eventStream, ": ping\r\n\r\nevent: end\r\ndata:{\"usage\":\r\nid: 1\r\ndata: {\"tokens\":7}}\r\n\r\n", "[7]"},
		{eventStream, "data: " + long + "\n\ndata: {\"a\":\"" + long + "\",\"usage\":{\"tokens\":7}}", "[7]"},
		{eventStream, "data: {\"usage\":{\"tokens\":1},\n\ndata: {}\n\n: {\"usage\":{\"tokens\":2}}\n\n", "[]"},
		{"text/html", "<p>" + long, "[]"},
	} {
		for coding := range compressors {
			header := http.Header{"Content-Type": {c.contentType}, "Content-Encoding": {coding}}
			text := compress(coding, c.text)
			for _, size := range []int{1, 7, 1 << 20} {
				found, wasReadable := tokensIn(header, text, size)
				if fmt.Sprint(found) != c.want || !wasReadable {
					t.Errorf("%.60q as %q in pieces of %d: got %v, %v", c.text, coding, size, found, wasReadable)
				}
			}
		}
	}
}

func TestABodyThatCannotBeDecompressedSaysSo(t *testing.T) {
	whole := compress("GZIP", `{"usage":{"tokens":7}}`)
	for coding, text := range map[string][]byte{"dcb": whole, "gzip, br": whole, "gzip": whole[:20], "deflate": whole} {
		found, wasReadable := tokensIn(http.Header{"Content-Encoding": {coding}}, text, 5)
		if wasReadable || found != nil {
			t.Errorf("%s: got %v, %v", coding, found, wasReadable)
		}
	}
}

func TestMemoryDoesNotGrowWithTheBody(t *testing.T) {
	var body Body
	var found string
	body.Seek("n", func(string) bool { return true }, func(text string) { found = text })
	body.Open(nil)
	defer body.Close()
	members := []byte(strings.Repeat(`"name":["`+strings.Repeat("x", 50)+`"],`, 1000))
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	_, _ = io.WriteString(&body, "{")
	for range 300 {
		_, _ = body.Write(members)
	}
	_, _ = io.WriteString(&body, `"n":7}`)
	runtime.ReadMemStats(&after)
	if allocated := after.TotalAlloc - before.TotalAlloc; found != "7" || allocated > 1<<20 {
		t.Errorf("found %q with %d bytes", found, allocated)
	}
}
