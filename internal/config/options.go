package config

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// Single is an option with one argument.
func Single(usage string, read func(arg string) error) Option {
	return Option{Usage: usage, Read: func(args []string) error {
		if len(args) != 1 {
			return ErrUsage
		}
		if err := read(args[0]); err != nil {
			return fmt.Errorf("%s: %w", strings.Fields(usage)[0], err)
		}
		return nil
	}}
}

// ValueOption is an option whose argument is a Value.
func ValueOption(usage string, target Value) Option { return Single(usage, target.Parse) }

// DurationOption is an option whose duration is nil until it is set.
func DurationOption(usage string, target **Duration) Option {
	return Single(usage, func(arg string) error {
		*target = new(Duration)
		return (*target).Parse(arg)
	})
}

// StringOption is an option with one argument that is not empty.
func StringOption(usage string, target *string) Option {
	return Single(usage, func(arg string) error {
		*target = arg
		if arg == "" {
			return ErrUsage
		}
		return nil
	})
}

// IntOption is an option with a whole number. Where JSON could not tell 0 from unset, least is 1.
func IntOption(usage string, least int, set func(int)) Option {
	return Single(usage, func(arg string) error {
		n, err := strconv.Atoi(arg)
		if err != nil || n < least {
			return fmt.Errorf("%q is not a whole number of %d or more", arg, least)
		}
		set(n)
		return nil
	})
}

// ListOption is an option with one or more arguments.
func ListOption(usage string, read func(args []string) error) Option {
	return Option{Usage: usage, Read: func(args []string) error {
		if len(args) == 0 || slices.Contains(args, "") {
			return ErrUsage
		}
		return read(args)
	}}
}

// TextOption joins its arguments with spaces.
func TextOption(usage string, target *string) Option {
	return ListOption(usage, func(args []string) error {
		*target = strings.Join(args, " ")
		return nil
	})
}

// FlagOption is an option that its name alone switches on.
func FlagOption(name string, target *bool) Option {
	return Option{Usage: name + " [on|off]", Read: func(args []string) error {
		word := Keyword(On)
		if len(args) > 1 {
			return ErrUsage
		} else if len(args) == 1 {
			_ = word.Parse(args[0]) // any word parses
		}
		*target = word == On
		return word.OneOf(name, On, Off)
	}}
}

// Words allows commas between the items of a list.
func Words(args []string) []string {
	return strings.Fields(strings.ReplaceAll(strings.Join(args, " "), ",", " "))
}
