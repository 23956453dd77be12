package bench

import (
	"bytes"
	"errors"
	"net/netip"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/caddyrequestguard/caddy-requestguard/internal/testenv"
)

// delayRelay stands for a network: it holds back whatever a server sends, each piece
// for the same time, however many are under way. It shares the machine with what is
// measured, so it is one loop on epoll. Go's timers would add up to a millisecond.
type delayRelay struct {
	delay  time.Duration
	server *unix.SockaddrInet4

	epoll, listener, timer int
	sockets                map[int]*relaySocket
	held                   []heldBytes // the first is due first
}

// relaySocket is a connection to a client or to the server.
type relaySocket struct {
	fd       int
	other    *relaySocket
	isServer bool
	closed   bool
}

type heldBytes struct {
	due  time.Time
	to   *relaySocket
	data []byte
}

// startDelay returns an address at which each round trip to a server takes longer by delay.
func startDelay(b *testing.B, server string, delay time.Duration) string {
	descriptor := func(fd int, err error) int {
		testenv.Must(b, err)
		b.Cleanup(func() { _ = unix.Close(fd) })
		return fd
	}
	r := &delayRelay{
		delay:    delay,
		server:   sockaddr(server),
		epoll:    descriptor(unix.EpollCreate1(unix.EPOLL_CLOEXEC)),
		listener: descriptor(tcpSocket()),
		timer:    descriptor(unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_CLOEXEC)),
		sockets:  make(map[int]*relaySocket),
	}
	addr := testenv.FreeAddr(b)
	testenv.Must(b, errors.Join(
		unix.SetsockoptInt(r.listener, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1),
		unix.Bind(r.listener, sockaddr(addr)),
		unix.Listen(r.listener, 1024),
		r.watch(r.listener),
		r.watch(r.timer),
	))
	ended := make(chan error)
	go func() { ended <- r.run(b) }()
	b.Cleanup(func() { testenv.Must(b, <-ended) })
	return addr
}

func sockaddr(addr string) *unix.SockaddrInet4 {
	parsed := netip.MustParseAddrPort(addr)
	return &unix.SockaddrInet4{Addr: parsed.Addr().As4(), Port: int(parsed.Port())}
}

func tcpSocket() (int, error) {
	return unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
}

func (r *delayRelay) watch(fd int) error {
	return unix.EpollCtl(r.epoll, unix.EPOLL_CTL_ADD, fd, &unix.EpollEvent{Events: unix.EPOLLIN, Fd: int32(fd)})
}

// run relays until the benchmark ends.
func (r *delayRelay) run(b *testing.B) error {
	defer func() {
		for _, socket := range r.sockets {
			r.close(socket)
		}
	}()
	events, buffer := make([]unix.EpollEvent, 256), make([]byte, 256<<10)
	var armedFor time.Time
	for b.Context().Err() == nil {
		count, err := unix.EpollWait(r.epoll, events, 50)
		if errors.Is(err, unix.EINTR) {
			continue
		}
		for _, event := range events[:max(count, 0)] {
			if fd := int(event.Fd); fd == r.listener {
				err = errors.Join(err, r.accept())
			} else if socket := r.sockets[fd]; socket != nil {
				r.pass(socket, buffer)
			}
		}
		if due := r.release(); !due.Equal(armedFor) {
			armedFor = due
			err = errors.Join(err, r.arm(due))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *delayRelay) accept() error {
	clientFD, _, err := unix.Accept4(r.listener, unix.SOCK_CLOEXEC)
	if err != nil {
		return err
	}
	serverFD, err := tcpSocket()
	if err != nil {
		return err
	}
	client, server := &relaySocket{fd: clientFD}, &relaySocket{fd: serverFD, isServer: true}
	client.other, server.other = server, client
	err = unix.Connect(serverFD, r.server)
	for _, socket := range []*relaySocket{client, server} {
		r.sockets[socket.fd] = socket
		err = errors.Join(err, unix.SetsockoptInt(socket.fd, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1), r.watch(socket.fd))
	}
	return err
}

// pass takes what has arrived on a socket.
func (r *delayRelay) pass(from *relaySocket, buffer []byte) {
	count, _, err := unix.Recvfrom(from.fd, buffer, unix.MSG_DONTWAIT)
	switch {
	case errors.Is(err, unix.EAGAIN):
	case count <= 0:
		r.close(from)
		r.close(from.other)
	case from.isServer:
		r.held = append(r.held, heldBytes{time.Now().Add(r.delay), from.other, bytes.Clone(buffer[:count])})
	default:
		from.other.write(buffer[:count])
	}
}

// release sends on what is due, and returns when more will be, or the zero time.
func (r *delayRelay) release() time.Time {
	for ; len(r.held) > 0; r.held = r.held[1:] {
		first := r.held[0]
		if time.Until(first.due) > 0 {
			return first.due
		}
		first.to.write(first.data)
	}
	return time.Time{}
}

// arm sets the timer, or stops it for the zero time. Either way it is no longer ready.
func (r *delayRelay) arm(due time.Time) error {
	var setting unix.ItimerSpec
	if !due.IsZero() {
		setting.Value = unix.NsecToTimespec(max(1, int64(time.Until(due))))
	}
	return unix.TimerfdSettime(r.timer, 0, &setting, nil)
}

func (r *delayRelay) close(socket *relaySocket) {
	socket.closed = true
	delete(r.sockets, socket.fd)
	_ = unix.Close(socket.fd)
}

// write gives up on a broken connection, which its next read will find.
func (s *relaySocket) write(data []byte) {
	for len(data) > 0 && !s.closed {
		count, err := unix.Write(s.fd, data)
		if err != nil && !errors.Is(err, unix.EINTR) {
			return
		}
		data = data[max(count, 0):]
	}
}
