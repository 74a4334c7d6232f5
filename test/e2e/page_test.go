package e2e

import (
	"path/filepath"
	"regexp"

	. "github.com/onsi/gomega"
	"k8s.io/client-go/tools/clientcmd"
)

// runPage runs each sh block of a page of the docs, in the test's namespace, and returns what they printed.
func (e *env) runPage(path string) (output string) {
	for _, block := range e.blocks(path) {
		output += e.runBlock(block)
	}
	return output
}

func (e *env) blocks(path string) (blocks []string) {
	for _, match := range regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllSubmatch(e.file(path), -1) {
		blocks = append(blocks, string(match[1]))
	}
	e.Expect(blocks).NotTo(BeEmpty())
	return blocks
}

func (e *env) runBlock(block string) string { return e.runBlockAs(e.Sandbox.Kubeconfig, block) }

func (e *env) runBlockAs(usersKubeconfig, block string) string {
	config, err := clientcmd.LoadFromFile(usersKubeconfig)
	e.Must(err)
	config.Contexts[config.CurrentContext].Namespace = e.Namespace
	kubeconfig := filepath.Join(e.t.TempDir(), "kubeconfig")
	e.Must(clientcmd.WriteToFile(*config, kubeconfig))

	cmd := e.Command("timeout", "4m", "sh", "-ec", block)
	cmd.Env = append(cmd.Env, "KUBECONFIG="+kubeconfig)
	out := e.Run(cmd)
	e.ExpectWithOffset(1, out.Code).To(BeZero(), "%s\n%s%s", block, out.Stdout, out.Stderr)
	return out.Stdout
}
