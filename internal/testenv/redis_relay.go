package testenv

import (
	"bufio"
	"fmt"
	"hash/crc32"
	"io"
	"net"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
)

// RedisRelay is a proxy that sends each command to the server of its first key, as Envoy
// does. It ignores hash tags, and sends commands without a key to the first server.
type RedisRelay struct {
	Addr string

	servers   []*Redis
	intercept atomic.Pointer[func(command []string) (reply string)]
}

// StartRedisRelay starts a relay in front of servers.
func StartRedisRelay(t testing.TB, servers ...*Redis) *RedisRelay {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	Must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	relay := &RedisRelay{Addr: listener.Addr().String(), servers: servers}
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go relay.serve(client)
		}
	}()
	return relay
}

// Intercept has a function see each command first. It may change the command, or return
// a reply in Redis's protocol, which is then sent in place of the server's.
func (r *RedisRelay) Intercept(intercept func(command []string) (reply string)) {
	r.intercept.Store(&intercept)
}

// serve relays a client's commands one by one, until either side fails.
func (r *RedisRelay) serve(client net.Conn) {
	defer client.Close()
	links := make([]*bufio.ReadWriter, len(r.servers))
	for i, server := range r.servers {
		conn, err := net.Dial("tcp", server.Addr)
		if err != nil {
			return
		}
		defer conn.Close()
		links[i] = bufio.NewReadWriter(bufio.NewReader(conn), bufio.NewWriter(conn))
	}
	for requests := bufio.NewReader(client); ; {
		_, command, err := readRESP(requests)
		if err != nil {
			return
		}
		var reply string
		if intercept := r.intercept.Load(); intercept != nil {
			reply = (*intercept)(command)
		}
		if reply == "" {
			reply, err = exchange(links[crc32.ChecksumIEEE([]byte(firstKey(command)))%uint32(len(links))], command)
		}
		if err != nil {
			return
		}
		_, _ = io.WriteString(client, reply) // the next read fails too
	}
}

func firstKey(command []string) string {
	switch name := strings.ToLower(command[0]); {
	case strings.HasPrefix(name, "eval") && len(command) > 3:
		return command[3]
	case len(command) < 2 || name == "info" || name == "scan" || name == "wait":
		return ""
	}
	return command[1]
}

func exchange(link *bufio.ReadWriter, command []string) (string, error) {
	_, _ = fmt.Fprintf(link, "*%d\r\n", len(command))
	for _, arg := range command {
		_, _ = link.WriteString(Bulk(arg))
	}
	if err := link.Flush(); err != nil {
		return "", err
	}
	reply, _, err := readRESP(link.Reader)
	return reply, err
}

// Bulk encodes a string in Redis's protocol.
func Bulk(text string) string { return fmt.Sprintf("$%d\r\n%s\r\n", len(text), text) }

// readRESP reads one message of Redis's protocol. It returns it as it came, and the strings in it.
func readRESP(reader *bufio.Reader) (raw string, texts []string, err error) {
	line, err := reader.ReadString('\n')
	if err != nil {
		return "", nil, err
	}
	count, _ := strconv.Atoi(strings.TrimSpace(line[1:]))
	if line[0] == '$' && count >= 0 {
		text := make([]byte, count+2)
		_, err := io.ReadFull(reader, text)
		return line + string(text), []string{string(text[:count])}, err
	}
	parts := []string{line}
	for i := 0; line[0] == '*' && i < count && err == nil; i++ {
		var element []string
		raw, element, err = readRESP(reader)
		parts = append(parts, raw)
		texts = append(texts, element...)
	}
	return strings.Join(parts, ""), texts, err
}
