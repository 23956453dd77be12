package cli

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	caddycmd "github.com/caddyserver/caddy/v2/cmd"
	"github.com/spf13/cobra"

	"github.com/caddyrequestguard/caddy-requestguard/internal/admin"
	"github.com/caddyrequestguard/caddy-requestguard/internal/caddyquirks"
)

// client reaches the admin API of a running Caddy.
type client struct {
	address, configFile, adapter string
}

// addAddressFlags adds the flags with which Caddy's own commands name the admin endpoint.
func (c *client) addAddressFlags(cmd *cobra.Command) {
	flags := cmd.PersistentFlags()
	flags.StringVar(&c.address, "address", "", "Address of the admin endpoint, if not the default")
	flags.StringVarP(&c.configFile, "config", "c", "", "Config file that gives the admin address")
	flags.StringVarP(&c.adapter, "adapter", "a", "", "Adapter of the config file")
}

// findCaddy works the address out from the flags. It comes before any request.
func (c *client) findCaddy() (err error) {
	address := strings.TrimSuffix(strings.TrimPrefix(c.address, "http://"), "/")
	c.address, err = caddycmd.DetermineAdminAPIAddress(address, nil, c.configFile, c.adapter)
	return err
}

func (c *client) request(method, path string) (io.ReadCloser, error) {
	return c.requestWith(method, path, nil)
}

func (c *client) requestWith(method, path string, body io.Reader) (io.ReadCloser, error) {
	response, err := caddycmd.AdminAPIRequest(c.address, method, admin.Prefix+path, nil, body)
	if err == nil {
		return response.Body, nil
	}
	if message, ok := caddyquirks.AdminRefusal(err); ok {
		return nil, errors.New(message)
	}
	return nil, fmt.Errorf("asking Caddy at %s (is it running? see --address and --config): %w", c.address, err)
}

// fetch makes a request, and decodes its JSON answer.
func fetch[T any](c *commandLine, method, path string) (T, error) {
	return exchange[T](c, method, path, nil)
}

// send is fetch for a request with a JSON body.
func send[T, Body any](c *commandLine, method, path string, body Body) (result T, err error) {
	text, err := json.Marshal(body)
	if err != nil {
		return result, err
	}
	return exchange[T](c, method, path, bytes.NewReader(text))
}

func exchange[T any](c *commandLine, method, path string, sent io.Reader) (result T, err error) {
	body, err := c.requestWith(method, path, sent)
	if err != nil {
		return result, err
	}
	defer body.Close()
	if err := json.NewDecoder(body).Decode(&result); err != nil {
		return result, fmt.Errorf("%s does not answer as Caddy's admin endpoint does: %w", c.address, err)
	}
	return result, nil
}

// fetchPages reads a list page by page, up to most items, or all if that is 0. path has a
// query, which may be empty. open returns the items of a page, and the cursor of the next.
func fetchPages[Page, T any](c *commandLine, path string, most int, open func(Page) ([]T, string)) ([]T, error) {
	if most < 0 {
		return nil, errors.New("--number must not be negative")
	}
	all, after := []T{}, ""
	for {
		page, err := fetch[Page](c, http.MethodGet, path+"&n=1000&after="+after)
		if err != nil {
			return nil, err
		}
		items, next := open(page)
		all, after = append(all, items...), next
		if most > 0 && len(all) >= most {
			return all[:most], nil
		}
		if after == "" {
			return all, nil
		}
	}
}

// readKey reads a secret from standard input, which keeps it out of the shell's history.
func readKey(stdin io.Reader) (string, error) {
	line, err := bufio.NewReader(stdin).ReadString('\n')
	key := strings.TrimSpace(line)
	if key == "" {
		return "", fmt.Errorf("no key on standard input: %w", cmp.Or(err, io.EOF))
	}
	return key, nil
}
