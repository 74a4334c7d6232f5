package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/printers"
	"sigs.k8s.io/yaml"

	"github.com/capi-preflight/cluster-api-preflight/preflight"
)

// outputFormat is the value of -o. Empty is text for people.
type outputFormat string

// Only check and inspect have these.
const (
	markdownFormat outputFormat = "markdown"
	githubFormat   outputFormat = "github"
)

// outputFlag sets an outputFormat to one of a command's own.
type outputFlag struct {
	value   *outputFormat
	formats []string
}

func (f outputFlag) String() string { return string(*f.value) }

func (f outputFlag) Type() string { return strings.Join(f.formats, "|") }

func (f outputFlag) Set(value string) error {
	if !slices.Contains(f.formats, value) {
		return errors.New("it must be " + strings.Join(f.formats, " or "))
	}
	*f.value = outputFormat(value)
	return nil
}

func (a *app) addOutputFlag(cmd *cobra.Command, more ...outputFormat) {
	flag := outputFlag{&a.output, []string{"json", "yaml"}}
	for _, format := range more {
		flag.formats = append(flag.formats, string(format))
	}
	cmd.Flags().VarP(flag, "output", "o", "Print for programs")
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("output", cobra.FixedCompletions(flag.formats, cobra.ShellCompDirectiveNoFileComp)))
}

// A report is a command's result, which can be marshalled or printed for people.
type report interface{ print(*page) }

// render returns a report in the format that was asked for.
func (a *app) render(r report) (string, error) {
	switch a.output {
	case "json":
		data, err := json.MarshalIndent(r, "", "  ")
		return string(data) + "\n", err
	case "yaml":
		data, err := yaml.Marshal(r)
		return string(data), err
	}
	p := &page{colour: printers.AllowsColorOutput(a.Out)}
	switch a.output {
	case markdownFormat:
		p.markdown(r.(reviewable))
	case githubFormat:
		p.github(r.(reviewable))
	default:
		r.print(p)
	}
	return p.String(), nil
}

func (a *app) show(r report) error {
	text, err := a.render(r)
	if err == nil {
		_, err = io.WriteString(a.Out, text)
	}
	return err
}

func (a *app) printf(format string, args ...any) { fmt.Fprintf(a.Out, format, args...) }

func (a *app) warn(text string) { fmt.Fprintln(a.ErrOut, "Warning:", printers.EscapeTerminal(text)) }

// page is text for people. Whatever is written to it loses its terminal escapes.
type page struct {
	strings.Builder
	colour bool
}

func (p *page) line(format string, args ...any) {
	p.WriteString(printers.EscapeTerminal(fmt.Sprintf(format, args...)) + "\n")
}

// table aligns rows, of which the first is the header.
func (p *page) table(rows [][]string) {
	w := printers.GetNewTabWriter(p)
	for _, row := range rows {
		fmt.Fprintln(w, printers.EscapeTerminal(strings.Join(row, "\t")))
	}
	_ = w.Flush() // A Builder never fails.
}

// result writes one check, and the commands that would clear it.
func (p *page) result(r preflight.Result) {
	status, colour := string(r.Status), 32
	switch {
	case r.Holds():
		colour = 31
	case r.Delays():
		status, colour = "Wait", 33
	case r.OverriddenBy != nil:
		status, colour = "Lifted", 33
	case r.Failed():
		status, colour = "Warn", 33
	case r.Status == preflight.Skipped:
		colour = 2
	}
	status = fmt.Sprintf("%-7s", status)
	if p.colour {
		status = fmt.Sprintf("\x1b[%dm%s\x1b[0m", colour, status)
	}
	p.WriteString("  " + status + " ")
	p.line("%s", r)
	for _, command := range r.Commands {
		p.line("          $ %s", command)
	}
}
