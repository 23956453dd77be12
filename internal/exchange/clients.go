package exchange

import (
	"net/http"
	"strings"
)

// ClientKind is the kind of program that sent a request.
type ClientKind uint8

// The kinds of clients.
const (
	// Program is anything but a browser: an SDK, curl, the sender of a webhook.
	Program ClientKind = iota
	// Script is a page's fetch or XMLHttpRequest.
	Script
	// Navigation is a browser that submits a form or follows a link.
	Navigation
)

// KindOf recognises browsers by their Sec-Fetch headers. They send those only
// to secure origins, and Node's fetch sends Sec-Fetch-Mode too.
func KindOf(header http.Header) ClientKind {
	mode := FirstValue(header, "Sec-Fetch-Mode")
	switch {
	case mode == "navigate", mode == "" && WantsPage(header):
		return Navigation
	case header["Sec-Fetch-Site"] != nil, header["Sec-Fetch-Dest"] != nil:
		return Script
	case (mode != "" || header["Origin"] != nil) && claimsToBeBrowser(header):
		return Script
	}
	return Program
}

// WantsPage reports whether a client would rather have HTML than JSON. Java's
// HttpURLConnection asks for HTML and images too, but unlike a browser not for XHTML.
func WantsPage(header http.Header) bool {
	accept := FirstValue(header, "Accept")
	if !strings.Contains(accept, "text/html") {
		return false
	}
	return !strings.Contains(accept, "image/") || strings.Contains(accept, "application/xhtml+xml")
}

// IsGRPC recognises a call of gRPC by all that the protocol demands. gRPC-Web is not one.
func IsGRPC(r *http.Request) bool {
	subtype, isGRPC := strings.CutPrefix(FirstValue(r.Header, "Content-Type"), "application/grpc")
	return isGRPC && !strings.HasPrefix(subtype, "-") && r.ProtoMajor >= 2 && FirstValue(r.Header, "Te") == "trailers"
}

func claimsToBeBrowser(header http.Header) bool {
	return strings.HasPrefix(FirstValue(header, "User-Agent"), "Mozilla/")
}

// FirstValue is Header.Get for a name that is canonical already.
func FirstValue(header http.Header, canonicalName string) string {
	values := header[canonicalName]
	if len(values) == 0 {
		return ""
	}
	return values[0]
}

// SiteOf returns a request's host in one spelling. Another port may be another
// application, but clients and proxies differ in writing the default ones.
func SiteOf(r *http.Request) string {
	host := strings.TrimSuffix(strings.TrimSuffix(strings.ToLower(r.Host), ":80"), ":443")
	return strings.TrimSuffix(strings.Replace(host, ".:", ":", 1), ".")
}
