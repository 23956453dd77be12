package redisconn

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	// INFO is read this often while durable calls are made, and while only others are.
	replicaCheckPause = time.Second
	policyCheckPause  = time.Minute
	// hangUpPause takes the place of replicaCheckPause where each try costs a connection.
	hangUpPause = 10 * time.Second

	// replicaMemory is how long a primary still needs confirmations after it lost
	// its replicas. It may be cut off, and one of them about to replace it.
	replicaMemory = 10 * time.Second
)

var errHungUp = errors.New("the server closed the connection")

// serverInfo is what INFO said about a server at one time: whether it has
// replicas, and whether it evicts keys. It is never changed, only replaced.
type serverInfo struct {
	readAt time.Time
	fields infoFields
	// refusal is why there are no fields, if the server works but refused INFO.
	refusal error
	// replicaSeenAt is when the server last had a replica, since it became the primary.
	replicaSeenAt time.Time
}

// infoFields are the lines of a reply to INFO, by name.
type infoFields map[string]string

func readInfoFields(ctx context.Context, server *redis.Client, sections ...string) (infoFields, error) {
	text, err := server.Info(ctx, sections...).Result()
	fields := make(infoFields)
	for line := range strings.Lines(text) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), ":")
		fields[name] = value
	}
	return fields, err
}

// number returns 0 for a field that is missing.
func (f infoFields) number(name string) int64 {
	n, _ := strconv.ParseInt(f[name], 10, 64)
	return n
}

// readServerInfo returns the successor of what was known of a server.
func readServerInfo(ctx context.Context, server *redis.Client, known *serverInfo) (*serverInfo, error) {
	fields, err := readInfoFields(ctx, server)
	if !answered(err) { // the connection may just have broken
		fields, err = readInfoFields(ctx, server)
	}
	// twemproxy hangs up on commands that it does not know. A server that used to answer is just failing.
	if !answered(err) && answered(server.Ping(ctx).Err()) && len(known.fields) == 0 {
		err = errHungUp
	} else if !answered(err) || refusedConnection(err) {
		return nil, err
	}

	info := &serverInfo{readAt: time.Now(), fields: fields, refusal: err}
	if fields["master_replid"] == known.fields["master_replid"] { // a promotion changes it
		info.replicaSeenAt = known.replicaSeenAt
	}
	for name, value := range fields {
		if strings.HasPrefix(name, "slave") && strings.Contains(value, "state=online") {
			info.replicaSeenAt = info.readAt
		}
	}
	return info, nil
}

// refusedConnection reports that an error is about the connection, whatever the command.
func refusedConnection(err error) bool {
	return redis.IsAuthError(err) || redis.IsMaxClientsError(err) || redis.HasErrorPrefix(err, "DB index")
}

// staleFor reports whether INFO must be read again before a call is sent.
func (s *serverInfo) staleFor(call Call) bool {
	age := time.Since(s.readAt)
	switch {
	case !call.Durable:
		return age > policyCheckPause
	case errors.Is(s.refusal, errHungUp):
		return age > hangUpPause
	}
	return age > replicaCheckPause
}

// acksNeeded returns how many replicas must confirm a call.
func (s *serverInfo) acksNeeded(call Call, config *Config) int {
	switch {
	case !call.Durable:
		return 0
	case config.ReplicaAcks != nil:
		return *config.ReplicaAcks
	case time.Since(s.replicaSeenAt) < replicaMemory:
		return 1
	}
	return 0
}

// mayEvictExpiring reports whether a key is safer without an expiry, because the
// server evicts only keys that have one. That is the default of most hosted
// services, so it is assumed of a server that does not tell its policy.
func (s *serverInfo) mayEvictExpiring() bool {
	policy := s.fields["maxmemory_policy"]
	return policy == "" || strings.HasPrefix(policy, "volatile-")
}

// warning says how the server can lose data, if it can.
func (s *serverInfo) warning(config *Config) string {
	policy := s.fields["maxmemory_policy"]
	switch {
	case s.refusal != nil && config.ReplicaAcks == nil:
		return fmt.Sprintf("Redis refused INFO, so its replicas are unknown; "+
			"allow INFO or set replica_acks: %v", s.refusal)
	case !s.fields.evicts():
		return ""
	case s.mayEvictExpiring():
		return fmt.Sprintf("Redis has maxmemory-policy %s, so when it is full it may forget budgets, "+
			"and claims without a key; idempotency keys are safe", policy)
	}
	return fmt.Sprintf("Redis has maxmemory-policy %s, so when it is full it forgets claims and budgets; "+
		"set maxmemory-policy noeviction", policy)
}

// evicts reports whether the server has said that it deletes keys to make room.
func (f infoFields) evicts() bool {
	policy := f["maxmemory_policy"]
	return policy != "" && policy != "noeviction" && f.number("maxmemory") > 0
}
