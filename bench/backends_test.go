package bench

import (
	"strings"
	"testing"

	"github.com/caddyrequestguard/caddy-requestguard/internal/testenv"
)

// backend returns the directives that answer the requests which a guard has let through.
type backend func(*testing.B) string

// order answers with 2 kB of JSON.
func order(b *testing.B) string { return respond(b, "application/json", testenv.SampleOrder) }

// page answers with 20 kB of HTML.
func page(b *testing.B) string {
	const product = `<li class="product" data-id="UUID"><a href="/products/######?ref=~~~~~~~~~~~~">` +
		`<img src="/images/~~~~~~~~~~~~~~~~~~~~.jpg" alt="" loading="lazy"></a><span class="price">##.##</span></li>`
	return respond(b, "text/html", `<!DOCTYPE html><h1>Thank you</h1><ul>`+strings.Repeat(product, 90)+`</ul>`)
}

// proxied passes requests on to a second Caddy, which answers with an order.
func proxied(b *testing.B) string {
	upstream := startCaddy(b, caddyBinary(b, "CADDY"), order(b))
	return "reverse_proxy " + upstream.Addr + " {\ntransport http {\nkeepalive_idle_conns_per_host 256\n}\n}"
}

// respond hands the body over in the environment. Caddy would search a literal one for placeholders each time.
func respond(b *testing.B, contentType, sample string) string {
	b.Setenv("RESPONSE", testenv.Randomized(sample))
	return "header Content-Type " + contentType + "\nrespond {env.RESPONSE}"
}
