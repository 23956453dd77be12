package bench

import (
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"testing"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
)

// serial stands where each request gets its own number.
const serial = "################"

func orderJSON(size int) string {
	body := `{"order_id":"` + serial + `","currency":"EUR","customer":{"name":"A. Customer","email":"customer@example.com","vip":false,` +
		`"address":{"street":"1 Example Street","city":"Exampleton","zip":"12345","country":"DE"}},"note":"Leave it at the door.\nThanks!","items":[`
	items := make([]byte, 0, size)
	for i := 0; len(body)+len(items) < size-100; i++ {
		items = fmt.Appendf(items, `{"sku":"SKU-%05d","title":"An ordinary product","quantity":%d,"price":%d.99,"gift":null},`, i*37, 1+i%3, 9+i)
	}
	body += strings.TrimSuffix(string(items), ",") + `],"pad":"`
	return body + strings.Repeat("x", max(0, size-len(body)-2)) + `"}`
}

func opaque(size int) string {
	body := make([]byte, size-len(serial))
	_, _ = rand.NewChaCha8([32]byte{}).Read(body)
	return serial + string(body)
}

func submitting(contentType, template string) func(*testing.B, caddyhttp.MiddlewareHandler) {
	return func(b *testing.B, h caddyhttp.MiddlewareHandler) {
		bodies, at, run := make([][]byte, max(1, 64<<10/len(template))), strings.Index(template, serial), rand.Uint32()
		for i := range bodies {
			bodies[i] = []byte(template)
		}
		serve(b, h, len(bodies), http.StatusOK, func(i int, w *sink) *http.Request {
			r, body := prepare("POST", i%10_000, w), bodies[i%len(bodies)]
			copy(body[at:], fmt.Sprintf("%08x%08x", run, i))
			r.Header.Set("Content-Type", contentType)
			r.Body, r.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
			return r
		})
	}
}

func eachGuard(b *testing.B, name string, run func(*testing.B, caddyhttp.MiddlewareHandler)) {
	b.Run(name+"/impl=ours", func(b *testing.B) { run(b, load(b, `{"handler": "repeat_submit", "store": {"max_memory": "4GiB"}}`)) })
	b.Run(name+"/impl=plain", func(b *testing.B) { run(b, newPlainGuard()) })
}

// BenchmarkBodies times the handler alone on bodies of each kind and size.
func BenchmarkBodies(b *testing.B) {
	upload := func(size int) string {
		return "--b\r\nContent-Disposition: form-data; name=title\r\n\r\nHoliday\r\n--b\r\nContent-Disposition: form-data; name=f; filename=a.jpg\r\n\r\n" + opaque(size) + "\r\n--b--\r\n"
	}
	eachGuard(b, "json-1KiB", submitting("application/json", orderJSON(1<<10)))
	eachGuard(b, "opaque-1MiB", submitting("application/octet-stream", opaque(1<<20)))
	eachGuard(b, "json-512KiB", submitting("application/json", orderJSON(512<<10)))
	eachGuard(b, "form-300B", submitting("application/x-www-form-urlencoded", "token="+serial+strings.Repeat("&name=A.+Customer&street=1+Example%20Street&zip=12345&qty=2", 5)))
	eachGuard(b, "multipart-256KiB", submitting("multipart/form-data; boundary=b", upload(256<<10)))
	eachGuard(b, "multipart-100MiB", submitting("multipart/form-data; boundary=b", upload(100<<20)))
}
