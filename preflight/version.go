package preflight

import (
	"cmp"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/Masterminds/semver/v3"
	"k8s.io/utils/lru"
)

// Version is a Kubernetes version as providers write it: the "v" and the patch are optional, and a
// vendor may add a suffix. It is not semver, in which "-k0s.0" would be a pre-release and "+rke2r2"
// would not count.
type Version struct {
	Major, Minor int

	text string
	// release is the patch level and any alpha, beta or rc. It is nil when no patch is stated.
	release *semver.Version
	// vendor is the suffix, cut into runs of letters and of digits.
	vendor []string
}

var (
	versionPattern = regexp.MustCompile(
		`^[vV]?(\d{1,6})\.(\d{1,6})(?:\.(\d{1,9}))?(?:[-+](alpha|beta|rc)(?:\.?(\d{1,9}))?)?(?:[-+]([\w.+-]+))?$`)
	vendorToken = regexp.MustCompile(`\d+|[a-z]+`)
)

const maxVersionLength = 256

// parsed has the versions that were read last. A fleet has few, and the rules read each many times.
var parsed = lru.New(256)

// ParseVersion reads a version such as "1.31", "v1.31.2" or "v1.31.2+rke2r1".
func ParseVersion(text string) (Version, error) {
	text = strings.TrimSpace(text)
	if v, known := parsed.Get(text); known {
		return v.(Version), nil
	}
	var m []string
	if len(text) <= maxVersionLength {
		m = versionPattern.FindStringSubmatch(text)
	}
	if m == nil {
		return Version{}, fmt.Errorf("%s is not a version such as v1.31.2", Quote(text))
	}
	v := Version{Major: number(m[1]), Minor: number(m[2]), text: text}
	if patch, stage := m[3], m[4]; patch != "" {
		if stage != "" {
			stage += "." + strconv.Itoa(number(m[5]))
		}
		v.release = semver.New(0, 0, uint64(number(patch)), stage, "")
	}
	if m[6] != "" {
		v.vendor = vendorToken.FindAllString(strings.ToLower(m[6]), -1)
	}
	parsed.Add(text, v)
	return v, nil
}

// number reads digits that versionPattern has bounded. No digits are zero.
func number(digits string) int {
	n, _ := strconv.Atoi(digits)
	return n
}

// String returns the version as it was written.
func (v Version) String() string { return v.text }

// MinorString returns the version down to its minor, such as "v1.31".
func (v Version) MinorString() string { return fmt.Sprintf("v%d.%d", v.Major, v.Minor) }

// NextMinor returns the minor after v, with no patch.
func (v Version) NextMinor() Version { return minorVersion(v.Major, v.Minor+1) }

func minorVersion(major, minor int) Version {
	v := Version{Major: major, Minor: minor}
	v.text = v.MinorString()
	return v
}

// CompareMinor orders two versions by major and minor alone.
func (v Version) CompareMinor(o Version) int {
	return cmp.Or(cmp.Compare(v.Major, o.Major), cmp.Compare(v.Minor, o.Minor))
}

// Compare orders two versions as far as both state: "v1.31" equals "v1.31.2", and a vendor's
// revision counts only when both have one.
func (v Version) Compare(o Version) int {
	if c := v.CompareMinor(o); c != 0 || v.release == nil || o.release == nil {
		return c
	}
	return cmp.Or(v.release.Compare(o.release), compareVendor(v.vendor, o.vendor))
}

// compareVendor orders suffixes that differ only in their numbers. Any others, such as two commit
// hashes, have no order.
func compareVendor(a, b []string) int {
	order := 0
	for i := range min(len(a), len(b)) {
		x, errX := strconv.ParseUint(a[i], 10, 64)
		y, errY := strconv.ParseUint(b[i], 10, 64)
		switch {
		case errX == nil && errY == nil:
			order = cmp.Or(order, cmp.Compare(x, y))
		case a[i] != b[i]:
			return 0
		}
	}
	return order
}

// SameVersion reports whether two texts name the same version. Texts that do not parse must be equal.
func SameVersion(a, b string) bool {
	if a == b {
		return true
	}
	x, errX := ParseVersion(a)
	y, errY := ParseVersion(b)
	return errX == nil && errY == nil && x.Compare(y) == 0
}
