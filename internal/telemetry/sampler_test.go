package telemetry

import (
	"testing"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
)

func TestASamplerCountsEachMessageAcrossLoggers(t *testing.T) {
	core, lines := observer.New(zap.InfoLevel)
	sampler := NewSampler()
	for range 3 * linesPerPeriod {
		sampler.Wrap(zap.New(core)).With(zap.Int("n", 1)).Info("flood")
	}
	sampler.Wrap(zap.New(core)).Info("news")
	if lines.FilterMessage("flood").Len() != linesPerPeriod || lines.FilterMessage("news").Len() != 1 {
		t.Errorf("got %d lines", lines.Len())
	}
}
