package problem

import (
	"slices"
	"testing"
)

// Each translation has all reasons, as TestEachTranslationIsWhole shows.
func TestEachReasonHasASeriesFromTheStart(t *testing.T) {
	listed := slices.Concat(CodesOfRepeatSubmit, CodesOfClickLimit)
	for code := range translations.all[1].Reasons {
		if !slices.Contains(listed, code) {
			t.Errorf("codes.go does not say which directive gives the reason %s", code)
		}
	}
}
