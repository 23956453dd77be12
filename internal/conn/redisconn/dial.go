package redisconn

import (
	"context"
	"crypto/tls"
	"net"
	"syscall"
	"time"

	"github.com/redis/go-redis/v9"
)

type dialFunc = func(ctx context.Context, network, addr string) (net.Conn, error)

// dialer is go-redis's own, except that its TLS connections show their socket.
func dialer(timeout time.Duration, tlsConfig *tls.Config) dialFunc {
	dial := redis.NewDialer(&redis.Options{DialTimeout: timeout, TLSConfig: tlsConfig})
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := dial(ctx, network, addr)
		if encrypted, ok := conn.(*tls.Conn); ok {
			if socket, ok := encrypted.NetConn().(syscall.Conn); ok {
				return tlsSocket{encrypted, socket}, nil
			}
		}
		return conn, err
	}
}

// tlsSocket is a TLS connection that gives access to its socket. go-redis peeks
// at the socket before it reuses an idle connection, and so finds out that the
// server has closed it. Without the socket, the next request would fail.
type tlsSocket struct {
	net.Conn
	socket syscall.Conn
}

// SyscallConn implements syscall.Conn.
func (c tlsSocket) SyscallConn() (syscall.RawConn, error) { return c.socket.SyscallConn() }

// noHook passes everything on. A hook embeds it, and overrides what it needs.
type noHook struct{}

func (noHook) DialHook(next redis.DialHook) redis.DialHook { return next }

func (noHook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

// skipHello keeps go-redis from opening each connection with HELLO, on which
// twemproxy hangs up. It answers as an old server would, so go-redis logs in with AUTH.
type skipHello struct{ noHook }

func (skipHello) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if cmd.Name() == "hello" {
			return unknownCommand{}
		}
		return next(ctx, cmd)
	}
}

// unknownCommand is a redis.Error.
type unknownCommand struct{}

func (unknownCommand) Error() string { return "ERR unknown command" }
func (unknownCommand) RedisError()   {}
