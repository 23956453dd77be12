// Package telemetry tells operators what the guards do, in logs, metrics and events.
package telemetry

import (
	"io"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
)

// Reporter is where a part of the plugin reports to.
type Reporter struct {
	// Log should come from a Sampler.
	Log     *zap.Logger
	Metrics *Metrics
	Events  Events
}

// Events passes events on to their subscribers.
type Events interface {
	// Emit calls data only if the event has a subscriber.
	Emit(name string, data func() EventData)
}

// EventData is the data of an event, in the form that Caddy's events have.
type EventData = map[string]any

// Each message is logged at most linesPerPeriod times in each samplePeriod.
const (
	linesPerPeriod = 20
	samplePeriod   = 10 * time.Second
)

// Sampler keeps a flood of requests from becoming a flood of log lines. zap's
// counters for that take half a megabyte, so one sampler serves the loggers of all configs.
type Sampler struct {
	// counter writes nothing. It only says whether a line is among the first of its period.
	counter zapcore.Core
}

// NewSampler returns one that has seen no line.
func NewSampler() Sampler {
	discard := zapcore.NewCore(zapcore.NewJSONEncoder(zapcore.EncoderConfig{}), zapcore.AddSync(io.Discard), zap.DebugLevel)
	return Sampler{counter: zapcore.NewSamplerWithOptions(discard, samplePeriod, linesPerPeriod, 0)}
}

// Wrap returns a logger that writes only the lines that the sampler lets through.
func (s Sampler) Wrap(log *zap.Logger) *zap.Logger {
	return log.WithOptions(zap.WrapCore(func(core zapcore.Core) zapcore.Core { return sampledCore{core, s} }))
}

type sampledCore struct {
	zapcore.Core
	Sampler
}

func (c sampledCore) With(fields []zapcore.Field) zapcore.Core {
	return sampledCore{c.Core.With(fields), c.Sampler}
}

func (c sampledCore) Check(entry zapcore.Entry, checked *zapcore.CheckedEntry) *zapcore.CheckedEntry {
	if c.counter.Check(entry, nil) == nil {
		return checked
	}
	return c.Core.Check(entry, checked)
}
