package main

import (
	"testing"

	. "github.com/onsi/gomega"
)

func TestASmallHeapGetsMoreRoomForGarbageThanALargeOne(t *testing.T) {
	for mebibytes, percent := range map[uint64]int{0: 200, 10: 200, 40: 50, 80: 25, 800: 25} {
		NewWithT(t).Expect(gcPercent(mebibytes<<20)).To(Equal(percent), "%d MiB", mebibytes)
	}
}
