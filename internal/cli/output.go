package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"text/tabwriter"
	"unicode"

	"golang.org/x/term"
	"golang.org/x/text/runes"
	"golang.org/x/text/transform"
)

// withoutControls keeps a name in CSV or JSON from steering a terminal.
var withoutControls = runes.Map(func(r rune) rune {
	if unicode.IsControl(r) && r != '\n' {
		return unicode.ReplacementChar
	}
	return r
})

// write gives produce the output file, or standard output.
func (c *commandLine) write(produce func(io.Writer) error) error {
	if c.output != "" && c.output != "-" {
		file, err := os.OpenFile(c.output, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
		if err != nil {
			return err
		}
		return errors.Join(produce(file), file.Close())
	}
	if !term.IsTerminal(int(os.Stdout.Fd())) {
		return produce(c.stdout)
	}
	harmless := transform.NewWriter(c.stdout, withoutControls)
	return errors.Join(produce(harmless), harmless.Close())
}

// show writes result as JSON, or its rows as a table.
func show[T any](c *commandLine, result T, table func(T) [][]string) error {
	return c.write(func(w io.Writer) error {
		if c.asJSON {
			return json.NewEncoder(w).Encode(result)
		}
		columns := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
		for _, row := range table(result) {
			if _, err := fmt.Fprintln(columns, strings.Join(row, "\t")); err != nil {
				return err
			}
		}
		return columns.Flush()
	})
}
