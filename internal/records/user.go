package records

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"net/netip"
	"regexp"
	"strings"
	"unicode/utf8"
)

// Overflow stands for all users that have no record of their own: those that were
// folded, and those that came while users alone filled the store.
const Overflow = "(overflow)"

// UnixSocket is the address of all clients of a Unix socket, as Caddy spells it.
const UnixSocket = "@"

const (
	namePrefix = "name:"
	keyPrefix  = "key:"
	anonPrefix = "anon~"
	maxUser    = 255 // bytes
)

// Name returns the user under which a name is recorded. That is the name itself,
// unless it looks like another kind of user or some store could not hold it. Then
// it gets a prefix and is percent-encoded, and a long one ends in its digest. No
// two names give the same user.
func Name(name string) string {
	if len(name) <= maxUser && !reserved(name) && !IsAddress(name) && storable(name) {
		return name
	}
	user := []byte(namePrefix)
	for at := 0; at < len(name) && len(user) <= maxUser; {
		r, size := utf8.DecodeRuneInString(name[at:])
		if r == 0 || r == '%' || r == utf8.RuneError && size == 1 || r == ' ' && at == len(name)-1 {
			user = fmt.Appendf(user, "%%%02X", name[at])
		} else {
			user = append(user, name[at:at+size]...)
		}
		at += size
	}
	if len(user) <= maxUser {
		return string(user)
	}
	suffix := "%~" + digest(name)
	return strings.ToValidUTF8(string(user[:maxUser-len(suffix)]), "") + suffix
}

// Key returns the user under which a secret is recorded.
func Key(secret string) string { return keyPrefix + digest(secret) }

// Anonymous returns the user that stands for an address, or for a name that holds one. Without
// the secret, no one can find out which address that is by trying them all.
func Anonymous(secret []byte, user string) string {
	mac := hmac.New(sha256.New, secret)
	mac.Write([]byte(user))
	return anonPrefix + hex.EncodeToString(mac.Sum(nil)[:16])
}

// IsName reports whether a user is a name, and not an address, a digest or Overflow.
func IsName(user string) bool {
	return strings.HasPrefix(user, namePrefix) || !reserved(user) && !IsAddress(user)
}

// Lookup returns the user that an operator means by text, which is a name or
// a user as the records show it.
func Lookup(text string) string {
	if reserved(text) && len(text) <= maxUser && storable(text) || IsAddress(text) {
		return text
	}
	return Name(text)
}

// IsAddress reports whether text is an IP address or prefix.
func IsAddress(text string) bool {
	// Most names are ruled out first, since a parse that fails allocates.
	separators := strings.Count(text, ".") + strings.Count(text, ":")
	if separators < 2 || strings.TrimLeft(text, "0123456789abcdefABCDEF.:/") != "" {
		return false
	}
	host, _, _ := strings.Cut(text, "/")
	_, err := netip.ParseAddr(host)
	return err == nil
}

// addressPattern finds what may be an address within a text. A template may have put a backslash before a separator.
var addressPattern = regexp.MustCompile(`\d{1,3}(\\?\.\d{1,3}){3}|:\\?:|([[:xdigit:]]{1,4}\\?:){7}`)

// HoldsAddress reports whether an address is, or may be, part of a text.
func HoldsAddress(text string) bool { return addressPattern.MatchString(text) }

// reserved reports whether a name looks like a user that this package makes up.
func reserved(name string) bool {
	return strings.HasPrefix(name, namePrefix) || strings.HasPrefix(name, keyPrefix) ||
		strings.HasPrefix(name, anonPrefix) || name == Overflow || name == UnixSocket
}

// storable reports whether every store can hold a name. PostgreSQL refuses NUL
// and bad UTF-8, and MySQL ignores a trailing space.
func storable(name string) bool {
	return strings.IndexByte(name, 0) < 0 && utf8.ValidString(name) && !strings.HasSuffix(name, " ")
}

func digest(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:16])
}
