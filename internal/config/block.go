package config

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
)

// Option is a line that a Caddyfile block may hold.
type Option struct {
	// Usage shows how to write the option, and starts with its name.
	Usage      string
	Aliases    []string
	Repeatable bool
	// Read gets the arguments of a line without a block, and ReadBlock the
	// dispenser of a line that may have one. An option has one of them.
	Read      func(args []string) error
	ReadBlock func(d *caddyfile.Dispenser) error
}

func (o Option) name() string { return strings.Fields(o.Usage)[0] }

// ErrUsage makes the error show the usage of the option that returns it.
var ErrUsage = errors.New("wrong number of arguments")

// LocatedError already names its file and line.
type LocatedError struct{ Err error }

func (e LocatedError) Error() string { return e.Err.Error() }

// Block reads a set of options.
type Block struct {
	Name    string
	Options []Option
	// Check runs after each line, so that an error names the line that caused it.
	Check func() error
	// Hint follows the error for an unknown option.
	Hint string

	seen []string
}

// Parse reads the block that follows d, if there is one.
func (b *Block) Parse(d *caddyfile.Dispenser) error {
	for nesting := d.Nesting(); d.NextBlock(nesting); {
		if err := b.apply(d, d.Val(), nil); err != nil {
			return err
		}
	}
	return nil
}

// meantAsMatcher finds a second path, a pattern, or a word before a path or a whole limit.
var meantAsMatcher = regexp.MustCompile(`^([/@]|\S*\*|[A-Za-z]\S* (/|\d\S* \S))`)

// ParseDirective reads a directive whose own line may hold the arguments of the option named inline.
func (b *Block) ParseDirective(d *caddyfile.Dispenser, inline string) error {
	d.Next()
	args := d.RemainingArgs()
	if len(args) == 0 {
		return b.Parse(d)
	}
	err := b.apply(d, inline, args)
	if err == nil {
		return b.Parse(d)
	}
	if meantAsMatcher.MatchString(strings.Join(args, " ")) {
		return d.Errf("%s takes one matcher, which starts with / or @; for a method or several paths, "+
			"write a named one, such as: @name path /a /b", b.Name)
	}
	return err
}

// ParseSettings reads at most one argument, if there is a place for it, and a block.
func (b *Block) ParseSettings(d *caddyfile.Dispenser, argument *string) error {
	if argument != nil {
		d.Args(argument)
	}
	if d.CountRemainingArgs() > 0 {
		return ErrUsage
	}
	if err := b.Check(); err != nil {
		return err
	}
	return b.Parse(d)
}

// apply reads one option: from d, which stands at its name, or from args that
// were written on the directive's own line.
func (b *Block) apply(d *caddyfile.Dispenser, name string, args []string) error {
	line := caddyfile.NewDispenser([]caddyfile.Token{d.Token()})
	line.Next()
	o, err := b.find(name)
	if err == nil {
		err = o.readFrom(d, args)
	}
	if _, isLocated := errors.AsType[LocatedError](err); isLocated {
		return err
	}
	if errors.Is(err, ErrUsage) {
		err = fmt.Errorf("%w; write: %s", err, o.Usage)
	} else if err == nil {
		b.seen = append(b.seen, o.name())
		err = b.Check()
	}
	if err != nil {
		return LocatedError{line.Errf("%s: %w", b.Name, err)}
	}
	return nil
}

// find fails for an option that is unknown, or may not come again.
func (b *Block) find(name string) (Option, error) {
	name = strings.ToLower(name)
	var names []string
	for _, o := range b.Options {
		switch {
		case o.name() != name && !slices.Contains(o.Aliases, name):
			names = append(names, o.name())
		case slices.Contains(b.seen, o.name()) && !o.Repeatable:
			return o, fmt.Errorf("%s is set twice; keep one", o.name())
		default:
			return o, nil
		}
	}
	slices.Sort(names)
	return Option{}, fmt.Errorf("unknown option %q; the options are %s%s", name, strings.Join(names, ", "), b.Hint)
}

func (o Option) readFrom(d *caddyfile.Dispenser, args []string) error {
	if args != nil {
		return o.Read(args)
	}
	if o.Read == nil {
		return o.ReadBlock(d)
	}
	args = d.RemainingArgs()
	if HasBlock(d) {
		return fmt.Errorf("%s takes no block; write: %s", o.name(), o.Usage)
	}
	return o.Read(args)
}

// HasBlock reports whether a block follows, and enters it.
func HasBlock(d *caddyfile.Dispenser) bool { return d.NextBlock(d.Nesting()) }
