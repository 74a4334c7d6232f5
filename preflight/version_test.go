package preflight

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	. "github.com/onsi/gomega"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
)

func version(text string) Version {
	v, err := ParseVersion(text)
	if err != nil {
		panic(err)
	}
	return v
}

func TestVersionsAreComparedAsFarAsBothState(t *testing.T) {
	g := NewWithT(t)
	for _, row := range []struct {
		a, b string
		want int
	}{
		{"v1.31", "1.31.7", 0},
		{" v1.31.2\n", "1.31.2", 0},
		{"v1.9.0", "v1.10.0", -1},
		{"v1.31.2", "v1.31.10", -1},
		{"v1.32.0-rc.1", "v1.32.0", -1},
		{"v1.32.0-alpha.3", "v1.32.0-beta.0", -1},
		{"v1.32.0-rc.2", "v1.32.0-rc.10", -1},
		{"v1.32.0-rc1+k3s1", "v1.32.0-rc.1+k3s2", -1},
		{"v1.33.1", "v1.33.1-k0s.0", 0},
		{"v1.33.1+k0s", "v1.33.1+k0s.1", 0},
		{"v1.33.1-k0s.0", "v1.33.1+k0s.1", -1},
		{"v1.31.2+rke2r9", "v1.31.2+rke2r10", -1},
		{"v1.31.2+vmware.1-fips.1", "v1.31.2+vmware.2-fips.1", -1},
		{"v1.31.2-eks-4f2a", "v1.31.2-eks-9c1b", 0},
		{"v1.31.2-rcloud.1", "v1.31.2", 0},
	} {
		g.Expect(version(row.a).Compare(version(row.b))).To(Equal(row.want), "%v", row)
		g.Expect(version(row.b).Compare(version(row.a))).To(Equal(-row.want), "%v", row)
	}
	for _, text := range []string{"", "v1", "latest", "1.x", "v1.31.2.4", "1.31 .2", "${KUBERNETES_VERSION}", "1.99999999999999999999", "1.31+" + strings.Repeat("a", 300)} {
		g.Expect(ParseVersion(text)).Error().To(MatchError(ContainSubstring("is not a version")), text)
	}
}

func TestSpellingNeverChangesASkewVerdict(t *testing.T) {
	g, random := NewWithT(t), rand.New(rand.NewPCG(1, 2))
	suffixes := []string{"", "+k0s", "-k0s.0", "+rke2r1", "+rke2r2", "-gke.1014001", "-eks-a737599", "+vmware.1-fips.1"}
	outcomes := map[Status]int{}
	for range 5000 {
		var plain, spelt [3]string
		for i := range plain {
			plain[i] = fmt.Sprintf("1.%d.%d", 22+random.IntN(8), random.IntN(3))
			spelt[i] = []string{"", "v"}[random.IntN(2)] + plain[i] + suffixes[random.IntN(len(suffixes))]
		}
		want, got := Evaluate(facts(plain[0], plain[1], plain[2])), Evaluate(facts(spelt[0], spelt[1], spelt[2]))
		for _, check := range []v1alpha1.Check{v1alpha1.KubernetesVersionSkew, v1alpha1.KubeadmVersionSkew} {
			g.Expect(got.Result(check).Status).To(Equal(want.Result(check).Status), "%s of %v", check, spelt)
			g.Expect(got.Result(check).Lasting).To(Equal(want.Result(check).Lasting), "%s of %v", check, spelt)
			outcomes[got.Result(check).Status]++
		}
	}
	g.Expect(outcomes).To(And(HaveLen(2), HaveEach(BeNumerically(">", 500))), "both verdicts should be well covered")
}

func TestNoVersionPanicsOrPassesUnread(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	pieces := []string{"v", "1", "31", ".", ".", "-", "+", "rc", "k0s", "0", "99999999999999999999", " ", "\x00", "é"}
	text := func() string {
		var b strings.Builder
		for range random.IntN(9) {
			b.WriteString(pieces[random.IntN(len(pieces))])
		}
		return b.String()
	}
	for range 20000 {
		checkVersions(t, text(), text())
	}
}

func FuzzVersions(f *testing.F) {
	f.Add("v1.31.2+rke2r1", "1.31")
	f.Add("v1.32.0-rc.1", "4.17.1-a.99999999999999999999")
	f.Fuzz(checkVersions)
}

func checkVersions(t *testing.T, a, b string) {
	verdict := Evaluate(facts(a, b, b))
	x, errX := ParseVersion(a)
	y, errY := ParseVersion(b)
	if a != "" && errX != nil && !verdict.Held() {
		t.Fatalf("a control plane at %q holds nothing", a)
	}
	if errX == nil && errY == nil && (x.Compare(y) != -y.Compare(x) || x.Compare(version(x.String())) != 0) {
		t.Fatalf("%q and %q are not ordered", a, b)
	}
}
