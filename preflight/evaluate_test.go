package preflight

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	. "github.com/onsi/gomega"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
)

var poolRef = Ref{Kind: "MachineDeployment", Namespace: "ns", Name: "w"}

// facts describes a kubeadm pool of an initialized control plane.
func facts(desired, running, worker string) Facts {
	return Facts{
		ControlPlane: ControlPlane{Ref: Ref{Kind: "ControlPlane", Name: "cp"}, Initialized: true, Desired: desired, Running: strings.Fields(running)},
		Pool:         Pool{Ref: poolRef, Version: worker},
		Version:      worker,
		Kubeadm:      true,
	}
}

// letters sums a verdict up, a check at a time: "." passes, "-" is skipped, "?" is unknown, "p" is
// a temporary failure and "L" a lasting one. Later checks have tests of their own.
func letters(v Verdict) (s string) {
	for _, r := range v.Results[:5] {
		if r.Lasting {
			s += "L"
		} else {
			s += map[Status]string{Pass: ".", Skipped: "-", Unknown: "?", Fail: "p"}[r.Status]
		}
	}
	return s
}

func TestVerdicts(t *testing.T) {
	topology := func(target, step string, plan ...string) func(*Facts) {
		return func(f *Facts) {
			f.Topology, f.Pool.Managed = Topology{Version: target, Step: step, WorkerPlan: plan}, true
		}
	}
	stopped := func(target string) func(*Facts) {
		return func(f *Facts) {
			topology(target, "")(f)
			f.Topology.StoppedBy = "a hook"
		}
	}
	for name, row := range map[string]struct {
		desired, running, worker string
		change                   func(*Facts)
		// want is in the order: stable, Kubernetes skew, kubeadm skew, control plane skew, hold.
		want string
	}{
		"all is well":                      {"v1.31.2", "v1.31.2", "v1.31.0", nil, "...-."},
		"no running version":               {"v1.31.2", "", "v1.31.0", nil, "...-."},
		"no desired version":               {"", "v1.31.2", "v1.32.0", nil, ".LL-."},
		"no version at all":                {"", "", "v1.31.0", nil, ".---."},
		"no worker version":                {"v1.31.2", "v1.31.2", "", nil, ".---."},
		"no control plane":                 {"", "", "v1.31.0", func(f *Facts) { f.ControlPlane = ControlPlane{} }, "----."},
		"unreadable control plane":         {"", "", "v1.31.0", func(f *Facts) { f.ControlPlane.Problem = "gone" }, "???-."},
		"bad worker version":               {"v1.31.2", "v1.31.2", "soon", nil, ".??-."},
		"provisioning ignores status":      {"v1.31.2", "v1.20.0", "v1.31.0", func(f *Facts) { f.ControlPlane.Initialized = false }, "p..-."},
		"several running versions":         {"v1.31.2", "v1.31.2 v1.31.3", "v1.31.0", nil, "p..-."},
		"two patches above the spec":       {"v1.31.2", "v1.31.3 v1.31.4", "v1.31.0", nil, "...-."},
		"two minors above the spec":        {"v1.31.2", "v1.32.0 v1.33.0", "v1.31.0", nil, "p.L-."},
		"a rollback ends the skew":         {"v1.31.0", "v1.31.0 v1.32.3", "v1.31.0", nil, "p.p-."},
		"a rollback leaves a pool ahead":   {"v1.31.0", "v1.31.0 v1.32.3", "v1.32.3", nil, "pLL-."},
		"made of pools, and provisioning":  {"", "", "v1.31.0", func(f *Facts) { f.ControlPlane.Initialized, f.ControlPlane.MadeOfPools = false, true }, "----."},
		"a pool of the control plane":      {"v1.32.0", "v1.31.0", "v1.32.0", func(f *Facts) { f.Pool.OfControlPlane = true }, "----."},
		"no version, and busy":             {"v1.32.0", "", "v1.32.0", func(f *Facts) { f.ControlPlane.Progress = &Progress{Busy: "so"} }, "p..-."},
		"upgrade stopped before it began":  {"v1.31.0", "v1.31.0", "v1.31.0", stopped("v1.32.0"), "L...."},
		"upgrade stopped before the pools": {"v1.32.0", "v1.32.0", "v1.31.0", stopped("v1.32.0"), "..LL."},
		"auto-upgraded":                    {"v1.31.2", "v1.32.0", "v1.31.0", nil, "..L-."},
		"OpenShift":                        {"4.17.1", "4.16.9", "v1.20.0", nil, "p---."},
		"the upgrade ends the skew":        {"v1.32.0", "v1.31.0", "v1.32.0", nil, "ppp-."},
		"the upgrade falls short":          {"v1.32.0", "v1.31.0", "v1.33.0", nil, "pLL-."},
		"the upgrade causes the skew":      {"v1.32.0", "v1.31.0", "v1.28.0", nil, "pLL-."},
		"three behind":                     {"v1.28.0", "v1.28.0", "v1.25.0", nil, "..L-."},
		"three behind, below 1.25":         {"v1.27.0", "v1.27.0", "v1.24.0", nil, ".LL-."},
		"another major":                    {"v1.31.0", "v1.31.0", "v0.31.0", nil, ".LL-."},
		"not kubeadm":                      {"v1.31.0", "v1.31.0", "v1.30.0", func(f *Facts) { f.Kubeadm = false }, "..--."},
		"held":                             {"v1.31.0", "v1.31.0", "v1.31.0", func(f *Facts) { f.Holds = []Annotation{{On: poolRef, Key: "k"}} }, "...-L"},
		"all skipped":                      {"v1.32.0", "v1.31.0", "v1.40.0", func(f *Facts) { f.Skip = ParseSkip(poolRef, "All") }, "-----"},
		"upgrade pending":                  {"v1.31.0", "v1.31.0", "v1.31.0", topology("v1.32.0", ""), "p...."},
		"about to receive the version":     {"v1.31.1", "v1.31.1", "v1.31.0", topology("v1.31.1", "v1.31.1"), "...p."},
		"sits out a step":                  {"v1.32.0", "v1.32.0", "v1.31.0", topology("v1.35.0", "v1.32.0", "v1.34.0", "v1.35.0"), "..p.."},
		"takes this step":                  {"v1.34.0", "v1.34.0", "v1.31.0", topology("v1.35.0", "v1.34.0", "v1.34.0", "v1.35.0"), "..pp."},
		"paused behind the topology":       {"v1.32.0", "v1.32.0", "v1.31.0", func(f *Facts) { topology("v1.32.0", "")(f); f.Pool.Paused = true }, "..L-."},
		"beside a topology, but not in it": {"v1.31.1", "v1.31.1", "v1.31.0", func(f *Facts) { f.Topology.Version = "v1.31.1" }, "...-."},
	} {
		t.Run(name, func(t *testing.T) {
			g, f := NewWithT(t), facts(row.desired, row.running, row.worker)
			if row.change != nil {
				row.change(&f)
			}
			verdict := Evaluate(f)
			g.Expect(letters(verdict)).To(Equal(row.want), "%v", verdict)
			g.Expect(verdict.Held()).To(Equal(strings.ContainsAny(row.want, "?pL")))
			g.Expect(verdict.Lasting()).To(Equal(strings.Contains(row.want, "L")))
			for _, action := range []Action{Create, Remediate, Replace} {
				g.Expect(verdict.Blocks(action)).To(Equal(verdict.Held()), "a failed check blocks every action")
			}
			for _, r := range verdict.Results {
				g.Expect(r.Reason != "").To(Equal(r.Failed()), "a failure has a reason code")
				if r.Failed() {
					g.Expect(r.Message).To(ContainSubstring("clear"), "a failure says what would clear it")
				}
			}
		})
	}
}

func TestAVerdictBlocksOnlyWhatItsResultsDo(t *testing.T) {
	g, soon := NewWithT(t), time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC)
	v := Verdict{Results: []Result{
		{Check: "Later", Status: Fail, Blocks: []Action{Replace}, Until: soon.Add(time.Hour), Message: "b"},
		{Check: "Warned", Status: Fail, WarnedBy: "p", Lasting: true},
		{Check: "Sooner", Status: Pass, Until: soon},
	}}
	g.Expect([]bool{v.Blocks(Create), v.Blocks(Remediate), v.Blocks(Replace), v.Held(), v.Lasting()}).To(Equal([]bool{false, false, true, false, false}))
	g.Expect(v.Why(Replace)).To(Equal("Later: b"))
	g.Expect(v.Until()).To(Equal(soon))
}

func TestAfterARevertTheAdviceIsNeverTheAbandonedMinor(t *testing.T) {
	g := NewWithT(t)
	for _, worker := range []string{"v1.30.0", "v1.31.0", "v1.32.3"} {
		for _, r := range Evaluate(facts("v1.31.0", "v1.31.0 v1.32.3", worker)).Blocking(Create) {
			_, advice, _ := strings.Cut(r.Message, ";")
			g.Expect(fmt.Sprint(advice, r.Commands)).To(And(ContainSubstring("v1.31"), Not(ContainSubstring("v1.32"))))
		}
	}
	cp := facts("v1.31.0", "v1.31.0 v1.32.3", "").ControlPlane
	g.Expect(cp.Summary()).To(Equal("rolling back from v1.32.3 to v1.31.0"))
	g.Expect(Upgrade{ControlPlane: cp}.Upgradeable().Message).To(Equal("The control plane may not go to v1.32:\n* ControlPlane cp is still on its way to v1.31.0"))
}

func TestEveryCheckAndReasonIsDocumented(t *testing.T) {
	g := NewWithT(t)
	page, err := os.ReadFile("../docs/checks.md")
	g.Expect(err).NotTo(HaveOccurred())
	for _, check := range Checks() {
		g.Expect(string(page)).To(ContainSubstring("| `" + string(check) + "` |"))
	}
	files, err := filepath.Glob("*.go")
	g.Expect(files, err).NotTo(BeEmpty())
	for _, file := range files {
		source, err := os.ReadFile(file)
		g.Expect(err).NotTo(HaveOccurred())
		for _, match := range regexp.MustCompile(`Reason +Reason = "(\w+)"`).FindAllStringSubmatch(string(source), -1) {
			g.Expect(string(page)).To(ContainSubstring("`" + match[1] + "`"))
		}
	}
}

func TestAWrongNameSkipsNothingAndNamesTheRightOne(t *testing.T) {
	g := NewWithT(t)
	g.Expect(ParseSkip(poolRef, " KubeadmVersionSkew,, ExternalHold ,")).To(Equal(Skip{On: poolRef, Checks: []v1alpha1.Check{v1alpha1.KubeadmVersionSkew, v1alpha1.ExternalHold}}))
	for wrong, right := range map[string]string{
		"all": "All", "controlplaneisstable": "ControlPlaneIsStable", "ControlPlaneStable": "ControlPlaneIsStable",
		"kubeadm": "KubeadmVersionSkew", "KubernetesSkew": "KubernetesVersionSkew",
	} {
		skip := ParseSkip(poolRef, wrong)
		g.Expect(skip.Checks).To(BeEmpty())
		g.Expect(skip.Mistakes).To(ConsistOf(HaveSuffix("(did you mean " + right + "?)")))
	}
}

func FuzzSkipAnnotation(f *testing.F) {
	f.Add("All, kubeadm,,\n")
	f.Add(strings.Repeat("é\x00,x", 900))
	f.Fuzz(func(t *testing.T, value string) {
		skip := ParseSkip(poolRef, value)
		for _, check := range skip.Checks {
			if !strings.Contains(value, string(check)) && !strings.Contains(value, AllChecks) {
				t.Fatalf("%q skips %s", value, check)
			}
		}
		if note := strings.Join(skip.Mistakes, ""); !utf8.ValidString(note) || strings.ContainsAny(note, "\n\x1b") || len(note) > 12000 {
			t.Fatalf("%q is not fit for a condition", note)
		}
	})
}
