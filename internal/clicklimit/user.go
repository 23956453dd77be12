package clicklimit

import (
	"cmp"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"github.com/caddyrequestguard/caddy-requestguard/internal/records"
)

// identify returns the user as the records show it. A request that names none counts under its address.
func (c *click) identify() string {
	var name string
	switch {
	case c.Key != nil:
		if secret := c.Key.Resolve(userValues{c}); secret != "" {
			return records.Key(secret)
		}
	case c.User == nil:
		name = c.AuthenticatedUser()
	case c.User.IsSingle() && givesAddress(c.User.Placeholders[0]):
		return c.anonymized(cmp.Or(c.User.Resolve(userValues{c}), c.ClientIP()))
	default:
		name = c.User.Resolve(userValues{c})
	}
	if name == "" {
		return c.userOfAddress(c.ClientIP())
	}
	return c.userOfName(name)
}

func givesAddress(placeholder string) bool {
	return placeholder == "http.vars.client_ip" || placeholder == "http.request.remote.host"
}

// userValues are a request's placeholders, with each address widened to its network.
type userValues struct{ *click }

func (v userValues) Placeholder(name string) string {
	value := v.Host.Placeholder(name)
	if givesAddress(name) {
		return v.network(value)
	}
	return value
}

func (l *Limiter) userOfAddress(address string) string { return l.anonymized(l.network(address)) }

func (l *Limiter) userOfName(name string) string { return l.anonymized(records.Name(name)) }

// anonymized returns the digest of a text that has an address in it, if the directive
// anonymizes. That goes for names too, since a header such as X-Real-IP may give the name.
func (l *Limiter) anonymized(text string) string {
	if l.AnonymizingSecret == nil || !records.HoldsAddress(text) {
		return text
	}
	return records.Anonymous(l.AnonymizingSecret(), text)
}

// Lookup returns the user that an operator means by an address, a name, or a user as the records show it.
func (l *Limiter) Lookup(text string) string {
	if l.AnonymizingSecret != nil && l.namesAreAddresses() && records.IsAddress(text) {
		return l.userOfName(text) // the records no longer show that it needs its "name:"
	}
	return l.anonymized(l.plainUser(text))
}

// addressField matches the names of headers that carry a client's address, such as X-Real-IP and X-Forwarded-For.
var addressField = regexp.MustCompile(`(?i)(^|[-_.])(ip|addr|address|forwarded)($|[-_])`)

func (l *Limiter) namesAreAddresses() bool {
	if l.Field != nil {
		return !l.Field.IsSecret && addressField.MatchString(l.Field.Name)
	}
	return l.User != nil && l.User.IsSingle() && !givesAddress(l.User.Placeholders[0]) &&
		addressField.MatchString(l.User.Placeholders[0])
}

// plainUser takes an address as people paste it: with spaces, brackets or capitals.
func (l *Limiter) plainUser(text string) string {
	address := strings.Trim(strings.TrimSpace(text), "[]")
	if prefix, err := netip.ParsePrefix(address); err == nil {
		return prefix.Masked().String()
	}
	if records.IsAddress(address) {
		return l.network(address)
	}
	return records.Lookup(text)
}

// Spellings returns all users that an operator's text may have become. An address may have
// been a name, which a header can make it, and either may be from before the directive anonymized.
func (l *Limiter) Spellings(text string) []string {
	plain := []string{l.plainUser(text)}
	if records.IsAddress(text) {
		plain = append(plain, records.Name(text))
	}
	var users []string
	for _, user := range plain {
		users = append(users, user, l.anonymized(user))
	}
	return slices.Compact(users)
}

// network returns an address, or the prefix that it shares a budget with.
func (l *Limiter) network(address string) string {
	if l.IPv4Bits == 32 && !strings.Contains(address, ":") {
		return address
	}
	addr, err := netip.ParseAddr(address)
	if err != nil {
		return address
	}
	addr = addr.Unmap().WithZone("")
	bits := l.IPv6Bits
	if addr.Is4() {
		bits = l.IPv4Bits
	}
	if bits == addr.BitLen() {
		return addr.String()
	}
	return netip.PrefixFrom(addr, bits).Masked().String()
}
