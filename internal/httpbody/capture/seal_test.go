package capture

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"
)

// version1 is a response as the first release stored it, under a key of zeros.
const version1 = "019abf563ed4e86548b00cc2290190c190aec18dd384f0da8f2e5b1daedc9cc362ab19a27cbdf13575e5" +
	"6bdf83b10bb677766744b764741c4e56b1364f5a5440b27a86014b1163572058bd69aae628f2"

func TestSealedResponsesOpen(t *testing.T) {
	stored, _ := hex.DecodeString(version1)
	fresh := (&Response{
		Undelivered: true, status: http.StatusCreated, body: []byte("order 1"),
		header:  []field{{name: "Server"}, {name: "Vary", values: []string{"Cookie"}, adds: true}},
		trailer: []field{{name: http.TrailerPrefix + "Sum", values: []string{"7"}}},
	}).Seal([32]byte{}, briefKeep)
	for _, sealed := range [][]byte{stored, fresh} {
		response, err := Open([32]byte{}, sealed)
		if err != nil {
			t.Fatal(err)
		}
		w := httptest.NewRecorder()
		w.Header()["Server"], w.Header()["Vary"] = []string{"Caddy"}, []string{"Origin"}
		err = response.Replay(w, httptest.NewRequest(http.MethodPost, "/", nil))
		if got := fmt.Sprint(response.Undelivered, w.Code, w.Header(), w.Body, err); got != "true 201 map[Trailer:Sum:[7] Vary:[Origin Cookie]] order 1 <nil>" {
			t.Errorf("got %s", got)
		}
		if _, err := Open([32]byte{1}, sealed); err == nil {
			t.Error("it opens under another key")
		}
	}
}

// version2 is a compressed response with version2Body, under a key of zeros.
const version2 = "02d208d165110c1fe5376ac8ab44ab5cb18bfdc57542e3de3e83b14c9940a47b" +
	"722fce7f3a4f7b5e731790b17163b1197f24081d2af41214f0"

var version2Body = strings.Repeat(`{"id":"7","status":"confirmed","created_at":null}`, 8)

func TestVersion2StaysReadable(t *testing.T) {
	stored, _ := hex.DecodeString(version2)
	response, err := Open([32]byte{}, stored)
	if err != nil || response.status != http.StatusCreated || string(response.body) != version2Body {
		t.Errorf("got %v, %v", response, err)
	}
	const released = "d364473555a9d6a93b6f1ee671643d8d5b222d8cbdc16043cebfa06998865787"
	if sum := fmt.Sprintf("%x", sha256.Sum256(dictionary)); sum != released {
		t.Errorf("the dictionary has changed to %s, so stored responses would open as other text", sum)
	}
	for _, version := range []byte{0, versionPlain, versionCompressed + 1} {
		stored[0] = version
		if _, err := Open([32]byte{}, stored); err == nil {
			t.Errorf("it opens as version %d", version)
		}
	}
}

func TestResponsesOfAnySizeComeBackWhole(t *testing.T) {
	for _, size := range []int{0, 100, tinyResponse, 2000, smallResponse, largeResponse, 1 << 20} {
		noise := make([]byte, size)
		_, _ = rand.Read(noise)
		text := []byte(strings.Repeat("order 1, ", size)[:size])
		for body, limit := range map[*[]byte]int{&noise: size + 40, &text: tinyResponse + size/100} {
			sealed := (&Response{status: http.StatusOK, body: *body}).Seal([32]byte{}, briefKeep)
			response, err := Open([32]byte{}, sealed)
			if err != nil || !bytes.Equal(response.body, *body) {
				t.Errorf("%d bytes came back changed: %v", size, err)
			}
			if cap(sealed) > limit {
				t.Errorf("%d bytes were sealed in %d, want at most %d", size, cap(sealed), limit)
			}
		}
	}
}

func TestOnlyLargeResponsesAreCompressedForABriefTime(t *testing.T) {
	for size, want := range map[int]byte{2000: versionPlain, largeResponse - 100: versionPlain, largeResponse: versionCompressed} {
		body := bytes.Repeat([]byte("a"), size)
		sealed := (&Response{status: http.StatusOK, body: body}).Seal([32]byte{}, 5*time.Second)
		response, err := Open([32]byte{}, sealed)
		if sealed[0] != want || err != nil || !bytes.Equal(response.body, body) {
			t.Errorf("%d bytes were sealed as version %d, want %d, and opened with %v", size, sealed[0], want, err)
		}
	}
}
