package fingerprint

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"mime/multipart"
	"net/http"
	"net/url"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"unicode/utf16"
	"unicode/utf8"
)

const (
	jsonType = "application/json"
	formType = "application/x-www-form-urlencoded"
)

// testBody pretends to be on disk if it has a way to be read.
type testBody struct {
	text string
	wrap func(io.Reader) io.Reader
}

func (b testBody) Bytes() ([]byte, bool) {
	if b.wrap != nil {
		return nil, false
	}
	return []byte(b.text), true
}

func (b testBody) Size() int64 { return int64(len(b.text)) }

func (b testBody) Open() io.Reader {
	if b.wrap != nil {
		return b.wrap(strings.NewReader(b.text))
	}
	return strings.NewReader(b.text)
}

func digestOf(t testing.TB, rules *Rules, query string, header http.Header, body Body) (Digest, Key) {
	f, err := rules.Read(Request{Method: "POST", Host: "h", Path: "/", Query: query, Header: header, Body: body})
	if err != nil {
		t.Fatal(err)
	}
	return f.content, f.Key
}

// sum also checks that it does not matter where the body waits or how it is cut.
func sum(t testing.TB, rules *Rules, contentType, body string) Digest {
	header := http.Header{"Content-Type": {contentType}}
	whole, key := digestOf(t, rules, "", header, testBody{text: body})
	if streamed, streamedKey := digestOf(t, rules, "", header, testBody{body, iotest.OneByteReader}); streamed != whole || key != streamedKey {
		t.Fatalf("%.200q has another fingerprint or key when it is streamed", body)
	}
	return whole
}

func TestPairs(t *testing.T) {
	rules := new(Rules)
	rules.Ignore(InJSON, "meta.at")
	rules.Ignore(InForm, "at")
	nested := func(depth int, inner string) string {
		return strings.Repeat("[", depth) + inner + strings.Repeat("]", depth)
	}
	for _, c := range []struct {
		kind, a, b string
		same       bool
	}{
		{jsonType, `{"a":1,"b":[1,2]}`, "{ \"b\": [1, 2],\r\n\t\"a\": 1 }\n", true},
		{"Application/Vnd.Api+JSON; Charset=UTF-8", `{"a":"é/😀"}`, `{"\u0061":"\u00E9\/\ud83d\ude00"}`, true},
		{jsonType, "\ufeff{\"a\":1,\"b\":2}", `{"b":2,"a":1}`, true},
		{jsonType, `{"meta":{"at":1},"a":1}`, `{"a":1,"meta":{"at":[2]}}`, true},
		{jsonType, `[{"meta":{"at":1}}]`, `[{"meta":{}}]`, true},
		{jsonType, nested(900, "1"), nested(900, " 1"), true},
		{jsonType, nested(100_000, "1"), nested(100_000, " 1"), false},
		{jsonType, `{"at":1}`, `{"at":2}`, false},
		{jsonType, `[1,2]`, `[2,1]`, false},
		{jsonType, `[1,2]`, `[12]`, false},
		{jsonType, `{"id":9007199254740992}`, `{"id":9007199254740993}`, false},
		{jsonType, `1.0`, `1`, false},
		{jsonType, `"1"`, `1`, false},
		{jsonType, `{"a":1,"a":2}`, `{"a":2,"a":1}`, false},
		{jsonType, `"\ud800"`, `"\ud801"`, false},
		{jsonType, `"\ud800"`, `"\ufffd"`, false},
		{jsonType, "\"\xff\"", "\"\xfe\"", false},
		{jsonType, `{"a":1,}`, `{"a":1, }`, false},
		{formType, "a=1&b=x+y", "b=x%20y&%61=1&", true},
		{formType, "a=1&at=1", "at=2&a=1", true},
		{formType, "a=1&a=2", "a=2&a=1", false},
		{formType, "a=1&b=2", "a=1%26b=2", false},
		{formType, "a=%2B", "a=+", false},
		{formType, "a", "a=", false},
		{formType, "a=%zz&b=1", "b=1&a=%zz", false},
		{"text/plain", `{"a":1}`, `{"a": 1}`, false},
	} {
		if same := sum(t, rules, c.kind, c.a) == sum(t, rules, c.kind, c.b); same != c.same {
			t.Errorf("%s: %.60q and %.60q: same = %v", c.kind, c.a, c.b, same)
		}
	}
}

func TestQueryAndHeaders(t *testing.T) {
	rules := new(Rules)
	rules.Ignore(InQuery, "_")
	of := func(query string, pairs ...string) Digest {
		header := http.Header{}
		for pair := range slices.Chunk(pairs, 2) {
			header.Set(pair[0], pair[1])
		}
		digest, _ := digestOf(t, rules, query, header, testBody{text: "x"})
		return digest
	}
	if of("a=1&b=x+y&_=1", "Traceparent", "1") != of("_=2&b=x%20y&a=1", "Traceparent", "2") || of("_=1") != of("") {
		t.Error("a respelled query differs")
	}
	all := []Digest{of(""), of("a=1"), of("a=%"), of("", "Content-Type", "text/plain"), of("", "Content-Type", "text/plain; charset=latin1")}
	for _, name := range []string{"Content-Encoding", "Content-Range", "Upload-Offset", "If-Match", "SOAPAction", "X-HTTP-Method-Override", "X-Method-Override"} {
		all = append(all, of("", name, "1"), of("", name, "2"))
	}
	for i := range all {
		if j := slices.Index(all, all[i]); j != i {
			t.Errorf("requests %d and %d are the same", j, i)
		}
	}
}

func upload(boundary string, parts ...[3]string) (contentType, body string) {
	var out bytes.Buffer
	form := multipart.NewWriter(&out)
	_ = form.SetBoundary(boundary)
	for _, part := range parts {
		w, _ := form.CreateFormFile(part[0], part[1])
		_, _ = io.WriteString(w, part[2])
	}
	_ = form.Close()
	return form.FormDataContentType(), out.String()
}

func TestMultipart(t *testing.T) {
	rules := new(Rules)
	rules.Ignore(InForm, "at")
	of := func(boundary string, parts ...[3]string) Digest {
		contentType, body := upload(boundary, parts...)
		return sum(t, rules, contentType, body)
	}
	first := of("one", [3]string{"f", "a.txt", "data"}, [3]string{"at", "", "1"})
	if first != of("two", [3]string{"f", "a.txt", "data"}, [3]string{"at", "", "2"}) {
		t.Error("a new boundary differs")
	}
	for _, part := range [][3]string{{"g", "a.txt", "data"}, {"f", "b.txt", "data"}, {"f", "a.txt", "datb"}} {
		if first == of("one", part) {
			t.Errorf("%q is the same", part)
		}
	}
	contentType, body := upload("one", [3]string{"f", "a.txt", "data"})
	if first == sum(t, rules, contentType, body[:len(body)-8]) {
		t.Error("an upload that was cut short is the same")
	}
}

func TestKeys(t *testing.T) {
	multipartType, multipartBody := upload("b", [3]string{"id", "", "k1"})
	for _, c := range []struct {
		place                  Place
		name, kind, body, want string
	}{
		{InJSON, "data.id", jsonType, `{"id":"no","data":{"id":"k\u0031"}}`, "k1"},
		{InJSON, "id", formType, `{"id":12345678901234567890}`, "12345678901234567890"},
		{InJSON, "events.1.id", jsonType, `{"events":[{"id":"a"},{"id":"b"}]}`, "b"},
		{InJSON, "$.id", jsonType, `{"id":"k1"}`, "k1"},
		{InJSON, "a.b", jsonType, `{"a.b":"k1"}`, "k1"},
		{InJSON, "id", jsonType, `{"id":null,"data":{"id":"no"}}`, ""},
		{InJSON, "id", jsonType, `{"id":"k1"`, ""},
		{InJSON, "id", jsonType, `{"id":"a","id":"b"}`, "error"},
		{InJSON, "id", jsonType, `{"id":"` + strings.Repeat("k", 1030) + `"}`, "error"},
		{InForm, "id", formType, "a=1&id=k+1", "k 1"},
		{InForm, "id", multipartType, multipartBody, "k1"},
		{InQuery, "id", formType, "id=no", "q"},
	} {
		rules := new(Rules)
		rules.FindKey(c.place, c.name)
		_, key := digestOf(t, rules, "id=q", http.Header{"Content-Type": {c.kind}}, testBody{text: c.body})
		if key.Err != nil {
			key.Value = "error"
		}
		if key.Value != c.want {
			t.Errorf("%s %s in %.50q = %.50q, want %q", c.place, c.name, c.body, key.Value, c.want)
		}
	}
}

// document is a random JSON value that can be spelled in many ways.
type document struct {
	scalar, text string
	elements     []*document
	members      map[string]*document
}

func randomText(r *rand.Rand) string {
	alphabet := []rune("ab \"\\/\n\x00\x03é长😀&=+%")
	text := make([]rune, []int{0, 1, 3, 9, 700, 1500}[r.IntN(6)])
	for i := range text {
		text[i] = alphabet[r.IntN(len(alphabet))]
	}
	return string(text)
}

func randomDocument(r *rand.Rand, depth int, leaves *[]*document) *document {
	d := new(document)
	switch kind := r.IntN(2 + 2*min(depth, 1)); kind {
	case 0:
		d.scalar = []string{"null", "true", "-0.5e3", "9007199254740993"}[r.IntN(4)]
	case 1:
		d.text = randomText(r)
	case 2:
		for range 1 + r.IntN(5) {
			d.elements = append(d.elements, randomDocument(r, depth-1, leaves))
		}
		return d
	default:
		d.members = make(map[string]*document)
		for i := range 1 + r.IntN(15) {
			d.members[fmt.Sprint(randomText(r), i)] = randomDocument(r, depth-1, leaves)
		}
		return d
	}
	*leaves = append(*leaves, d)
	return d
}

func spellText(r *rand.Rand, text string) string {
	spelled := []byte{'"'}
	for _, c := range text {
		if c >= 0x20 && c != '"' && c != '\\' && r.IntN(4) > 0 {
			spelled = utf8.AppendRune(spelled, c)
			continue
		}
		for _, unit := range utf16.Encode([]rune{c}) {
			spelled = fmt.Appendf(spelled, []string{`\u%04x`, `\u%04X`}[r.IntN(2)], unit)
		}
	}
	return string(spelled) + `"`
}

func (d *document) spell(r *rand.Rand) string {
	var parts []string
	space := []string{"", " ", "\r\n\t"}[r.IntN(3)]
	for _, element := range d.elements {
		parts = append(parts, element.spell(r))
	}
	for _, name := range slices.Sorted(maps.Keys(d.members)) {
		parts = append(parts, spellText(r, name)+space+":"+d.members[name].spell(r))
	}
	switch {
	case d.members != nil:
		r.Shuffle(len(parts), reflect.Swapper(parts))
		return "{" + space + strings.Join(parts, ","+space) + "}"
	case d.elements != nil:
		return "[" + strings.Join(parts, space+",") + space + "]"
	case d.scalar != "":
		return d.scalar + space
	}
	return space + spellText(r, d.text)
}

func TestRespellingKeepsAFingerprintAndAnyChangeBreaksIt(t *testing.T) {
	rules := new(Rules)
	for seed := range uint64(100) {
		r := rand.New(rand.NewPCG(seed, 0))
		var leaves []*document
		d := randomDocument(r, 2, &leaves)
		first := sum(t, rules, jsonType, d.spell(r))
		if sum(t, rules, jsonType, d.spell(r)) != first {
			t.Fatalf("seed %d: respelled JSON differs", seed)
		}
		leaf := leaves[r.IntN(len(leaves))]
		if leaf.scalar, leaf.text = "", "x"+leaf.text; sum(t, rules, jsonType, d.spell(r)) == first {
			t.Fatalf("seed %d: changed JSON is the same", seed)
		}

		form := url.Values{"a": {randomText(r), randomText(r)}, "b" + randomText(r): {randomText(r)}}
		first = sum(t, rules, formType, form.Encode())
		pairs := strings.Split(strings.ReplaceAll(form.Encode(), "+", "%20"), "&")
		if sum(t, rules, formType, pairs[0]+"&"+pairs[2]+"&"+pairs[1]) != first {
			t.Fatalf("seed %d: a respelled form differs", seed)
		}
		if form["a"][r.IntN(2)] += " "; sum(t, rules, formType, form.Encode()) == first {
			t.Fatalf("seed %d: a changed form is the same", seed)
		}
	}
}

func TestAStringOfAnyLengthIsTheSameWithAnEscape(t *testing.T) {
	const after = `,"more than eight bytes"]`
	for length := range foldAt + 16 {
		text := strings.Repeat("é!#]\x7f", foldAt)[:length]
		plain, escaped := `["a`+text+`"`+after, `["\u0061`+text+`"`+after
		if sum(t, new(Rules), "application/json", plain) != sum(t, new(Rules), "application/json", escaped) {
			t.Errorf("an escape changes a string of %d bytes", length+1)
		}
	}
}

func TestMemoryStaysFlat(t *testing.T) {
	multipartType, multipartBody := upload("b", [3]string{"f", "f", strings.Repeat("x", 8<<20)})
	for kind, text := range map[string]string{
		jsonType:      `{"rows":[` + strings.Repeat(`{"b":1,"a":"x"},`, 1<<18) + `0],"file":"` + strings.Repeat("x", 4<<20) + `"}`,
		formType:      "a=" + strings.Repeat("x+", 4<<20),
		multipartType: multipartBody,
		"image/png":   multipartBody,
	} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		digestOf(t, new(Rules), "", http.Header{"Content-Type": {kind}}, testBody{text, iotest.HalfReader})
		if runtime.ReadMemStats(&after); after.TotalAlloc-before.TotalAlloc > 512<<10 {
			t.Errorf("%s: %d bytes allocated for 8 MiB", kind, after.TotalAlloc-before.TotalAlloc)
		}
	}
}

func decodeJSON(text string) (value any) {
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	_ = decoder.Decode(&value)
	return value
}

func FuzzJSON(f *testing.F) {
	f.Add(`{"a":[1,-2.5e+3,"\u00e9\ud83d\ude00\ud800"],"b":null}`, `{"b":null,"a":[]}`)
	f.Add(`[01, 1., tru, "\x"]`, `{"}":{},"":""}`)
	f.Fuzz(func(t *testing.T, a, b string) {
		a, b = strings.TrimLeft(a, "\ufeff \t\r\n"), strings.TrimLeft(b, "\ufeff \t\r\n")
		if len(a) >= maxDepth {
			return
		}
		valid := json.Valid([]byte(a))
		if understood := (&scanner{in: []byte(a)}).json(nil) == nil; understood != valid {
			t.Fatalf("%q: understood = %v, valid = %v", a, understood, valid)
		}
		first := sum(t, new(Rules), jsonType, a)
		if first == sum(t, new(Rules), jsonType, b) && (!valid && a != b || !reflect.DeepEqual(decodeJSON(a), decodeJSON(b))) {
			t.Fatalf("%q and %q are the same", a, b)
		}
		var indented bytes.Buffer
		if json.Indent(&indented, []byte(a), "", " ") == nil && sum(t, new(Rules), jsonType, indented.String()) != first {
			t.Fatalf("%q differs when indented", a)
		}
	})
}

func FuzzForm(f *testing.F) {
	f.Add("a=1&b=%00+x&&c", "c&b=%00%20x&a=1")
	f.Add("=&%", "a==")
	f.Fuzz(func(t *testing.T, a, b string) {
		if sum(t, new(Rules), formType, a) != sum(t, new(Rules), formType, b) {
			return
		}
		first, _ := url.ParseQuery(strings.ReplaceAll(a, ";", "%3B"))
		second, _ := url.ParseQuery(strings.ReplaceAll(b, ";", "%3B"))
		if !reflect.DeepEqual(first, second) {
			t.Fatalf("%q and %q are the same", a, b)
		}
	})
}

func FuzzMultipart(f *testing.F) {
	f.Add("name", "file", "content")
	f.Fuzz(func(t *testing.T, name, file, content string) {
		of := func(boundary, content string) Digest {
			contentType, body := upload(boundary, [3]string{url.QueryEscape(name), url.QueryEscape(file), content})
			return sum(t, new(Rules), contentType, body)
		}
		sum(t, new(Rules), "multipart/form-data; boundary=b", content)
		if !strings.Contains(content, "boundary") && (of("boundary1", content) != of("boundary2", content) || of("boundary1", content) == of("boundary1", content+"x")) {
			t.Fatalf("%q: the boundary matters, or the content does not", content)
		}
	})
}
