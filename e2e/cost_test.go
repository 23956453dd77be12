package e2e

import (
	"io"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"testing"
)

// used returns what a user has spent of a zone's first window.
func (n node) used(t *testing.T, zoneAndQuery string) int {
	t.Helper()
	type limits struct {
		Budgets []struct{ Windows []struct{ Used int } }
	}
	return decode[limits](t, n.admin("GET", "limits/"+zoneAndQuery)).Budgets[0].Windows[0].Used
}

func TestCostFromTheAnswer(t *testing.T) {
	onEachStore(t, []string{
		"click_limit /header 100 1h [ cost response header X-Result",
		"click_limit /trailer 100 1h [ zone trailer; cost response header X-Cost",
		"click_limit /json 100 1h [ zone json; cost response json code 50",
		"click_limit /stream/* 100 1h [ zone stream; user {path.1}; cost response json usage.total_tokens 10",
	}, "encode gzip zstd", func(t *testing.T, f fleet) {
		f.backend.on("/header", envelope)
		f.a.expect(t, get("/header", "X-Result: 0"), "200")
		f.b.expect(t, get("/header", "X-Result: 99"), "200")
		f.a.expect(t, get("/header", "X-Result: 250"), "200")
		wait := f.b.expect(t, get("/header"), "429 limited").problem().RetryAfter
		equal(t, "the overrun is carried for three windows", wait > 3*3600-60 && wait <= 4*3600, true)

		f.backend.on("/trailer", func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Trailer", "X-Cost")
			_, _ = io.WriteString(w, "text")
			w.Header().Set("X-Cost", "7")
		})
		f.a.expect(t, get("/trailer"), "200")
		equal(t, "the cost in a trailer", f.b.used(t, "trailer?user=127.0.0.1"), 7)

		f.backend.on("/json", envelope)
		for i, coding := range []string{"", "gzip", "zstd"} {
			f.either(i).expect(t, get("/json", code(20), "Accept-Encoding: "+coding), "200")
		}
		equal(t, "the cost in JSON", f.b.used(t, "json?user=127.0.0.1"), 60)
		f.a.expect(t, get("/json"), "429 limited") // the estimate does not fit

		const usage = `{"usage":{"total_tokens":42}}`
		finish := streamOn(t, f.backend, "/stream/reads", usage)
		stream := f.a.openStream(t, "/stream/reads")
		defer stream.Close()
		equal(t, "the estimate", f.b.used(t, "stream?user=reads"), 10)
		finish()
		rest, _ := io.ReadAll(stream)
		equal(t, "the stream", string(rest), strings.Repeat(firstEvent, 50)+"data: "+usage+"\n\ndata: [DONE]\n\n")
		equal(t, "the cost in the stream", f.b.used(t, "stream?user=reads"), 42)

		finish = streamOn(t, f.backend, "/stream/leaves", usage)
		f.a.openStream(t, "/stream/leaves").Close()
		finish()
		eventually(t, "the cost of a client that left", func() bool { return f.b.used(t, "stream?user=leaves") == 42 })
	})
}

func tokensRecipe(t *testing.T, n node, b *backend) {
	const path = "/v1/chat/completions"
	chat := post(path, `{"stream":true}`, asJSON, "Authorization: Bearer ann")
	left := func(a answer) int {
		remaining, _ := strconv.Atoi(regexp.MustCompile(`;r=(\d+)`).FindStringSubmatch(a.header.Get("RateLimit"))[1])
		return remaining
	}
	n.expect(t, chat.with("X-Status: 500"), "500")
	streamOn(t, b, path, `{"choices":[],"usage":{"prompt_tokens":9,"total_tokens":60000}}`)()
	equal(t, "left after the first estimate", left(n.expect(t, chat, "200")), 99000)
	equal(t, "left after the second estimate", left(n.expect(t, chat, "200")), 39000)
	n.expect(t, chat, "429 limited")
	n.expect(t, chat.with("Authorization: Bearer bob"), "200")
}
