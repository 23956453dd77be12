package capture

import (
	"bytes"
	"io"
	"strings"
	"sync"
	"time"

	"github.com/klauspost/compress/flate"
)

// The sizes and the time by which writersFor chooses.
const (
	tinyResponse  = 256
	smallResponse = 4 << 10
	largeResponse = 32 << 10
	briefKeep     = time.Minute
)

var (
	thoroughWriters = writerPool(7)
	balancedWriters = writerPool(5)
	fastWriters     = writerPool(flate.BestSpeed)
	readers         = sync.Pool{New: func() any { return flate.NewReader(nil) }}
)

// writersFor returns the writers for a response, or nil if the room that they would save is not
// worth their time. Compression takes longer than all else that the guard does for a request.
func writersFor(size int, keep time.Duration) *sync.Pool {
	switch {
	case size > largeResponse:
		return fastWriters
	case size < tinyResponse || keep < briefKeep:
		return nil
	case size > smallResponse:
		return balancedWriters
	}
	return thoroughWriters
}

func writerPool(level int) *sync.Pool {
	return &sync.Pool{New: func() any {
		w, _ := flate.NewWriterDict(nil, level, dictionary) // fails only for an unknown level
		return w
	}}
}

// compress returns head and body as one DEFLATE stream, or nil if that would save too little.
func compress(head, body []byte, keep time.Duration) []byte {
	size := len(head) + len(body)
	writers := writersFor(size, keep)
	if writers == nil {
		return nil
	}
	w := writers.Get().(*flate.Writer)
	defer writers.Put(w)
	var out bytes.Buffer
	w.Reset(&out)
	// The clone lets the caller keep head on its stack. A bytes.Buffer takes every write.
	_, _ = w.Write(bytes.Clone(head))
	_, _ = w.Write(body)
	_ = w.Close()
	if out.Len() >= size {
		return nil
	}
	return out.Bytes()
}

func decompress(compressed []byte) ([]byte, error) {
	r := readers.Get().(io.Reader)
	defer readers.Put(r)
	if err := r.(flate.Resetter).Reset(bytes.NewReader(compressed), dictionary); err != nil {
		return nil, err
	}
	return io.ReadAll(r)
}

// dictionary is text that a response may refer to as if it had come before. A small
// response has little else to refer to. It is part of format version 2: any change to
// it, or to the lists below, needs a new version.
var dictionary = func() []byte {
	text := []byte(commonPhrases)
	for _, name := range strings.Fields(commonMembers) {
		text = append(text, `","`+name+`":"`...)
	}
	for line := range strings.Lines(commonHeaders) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), ":")
		header := field{name: name, values: []string{strings.TrimSpace(value)}, adds: true}
		text = append(text, appendFields(nil, []field{header})[1:]...)
	}
	return text
}()

const commonPhrases = `<!DOCTYPE html><html lang="en"><head><meta charset="utf-8"><title>Redirecting to </title>` +
	`<meta name="viewport" content="width=device-width, initial-scale=1"><link rel="stylesheet" href="/` +
	`<script src="</script></head><body><div class="</div><a href="</a></p></span></body></html>` +
	`createdAt":"updatedAt":"firstName":"lastName":"displayName":"userId":"orderId":"customerId":"__typename":"` +
	`pending processing completed succeeded failed canceled confirmed active automatic manual default standard ` +
	`successfully requires_ authorized paid normal visa mastercard Street Avenue "USD""EUR""usd""eur""en-US"` +
	`@gmail.com","https://www.https://cdn.https://api.https://app.com/api/v1/users/orders/products/images/.jpg.png` +
	`T00:00:00.000Z","+00:00":0,"":1,"":[],"":{},"":[{"id":"}],"}},"":true,"":false,"":null,"":{"id":"`

// commonMembers are frequent names in the JSON of APIs.
const commonMembers = `access_token token_type expires_in scope role permissions avatar_url html_url login owner author
	comments body content summary slug tags labels category version count page per_page has_more next previous
	cursor results attributes relationships properties options settings format size width height weight color
	latitude longitude timezone language direction channel priority level score risk reason reference source
	destination sender recipient account_id user_id order_id product_id variant_id transaction_id request_id
	external_id subscription plan interval period start_date end_date due_date expires_at deleted_at canceled_at
	completed_at timestamp enabled verified livemode test invoice receipt_url refunded captured balance fee rate
	client_secret confirmation_method capture_method payment_method_types payment_status fulfillment_status card
	brand last4 exp_month exp_year fingerprint funding network billing_details billing_address shipping_address
	shipping carrier service tracking_number delivery line_items sku unit_price tax_amount discount subtotal
	total_amount price quantity items image_url notes company organization username first_name last_name locale
	phone line1 line2 street city region state postal_code country_code address customer email links self href
	success errors message details code key value number object metadata currency amount description title
	data url name type status updated_at created_at`

const commonHeaders = `Content-Security-Policy: default-src 'self'; frame-ancestors 'none'; object-src 'none'
	Cross-Origin-Opener-Policy: same-origin
	Cross-Origin-Resource-Policy: same-origin
	X-Permitted-Cross-Domain-Policies: none
	X-Xss-Protection: 1; mode=block
	X-Frame-Options: SAMEORIGIN
	X-Powered-By: Express
	X-Ratelimit-Remaining:
	X-Ratelimit-Limit:
	X-Runtime:
	Referrer-Policy: strict-origin-when-cross-origin
	Access-Control-Allow-Credentials: true
	Access-Control-Expose-Headers:
	Access-Control-Allow-Origin: *
	Set-Cookie: session=; Path=/; Max-Age=; Expires=; HttpOnly; Secure; SameSite=Lax
	Strict-Transport-Security: max-age=31536000; includeSubDomains; preload
	X-Content-Type-Options: nosniff
	Cache-Control: no-cache, no-store, must-revalidate, max-age=0, private
	Pragma: no-cache
	Content-Encoding: gzip
	Vary: Origin, Accept-Encoding, Cookie
	Server: nginx
	Location: /
	X-Request-Id:
	Etag: W/"
	Via: 1.1 Caddy
	Date: 00:00 GMT
	Content-Length:
	Content-Type: text/html; charset=utf-8
	Content-Type: application/json; charset=utf-8`
