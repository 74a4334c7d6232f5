package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"unicode"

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
	_, fromFiles := r.(reviewable)
	p := &page{colour: printers.AllowsColorOutput(a.Out), oneLineEach: fromFiles}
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

func (a *app) warn(text string) { fmt.Fprintln(a.ErrOut, "Warning:", escape(text)) }

// page is text for people. Whatever is written to it loses its terminal escapes.
type page struct {
	strings.Builder
	colour bool
	// oneLineEach is for text that no API server has validated, and that a CI job prints. None of it can begin a line of its own.
	oneLineEach bool
}

func (p *page) line(format string, args ...any) {
	text := fmt.Sprintf(format, args...)
	if p.oneLineEach {
		text = strings.ReplaceAll(text, "\n", `\n`)
	}
	p.WriteString(escape(text) + "\n")
}

// escape spells out every character that is not printed as itself, but for newlines and tabs. GitHub takes ##[ as a command
// anywhere in a line.
func escape(text string) string {
	var escaped strings.Builder
	for _, r := range text {
		if unicode.IsGraphic(r) || r == '\n' || r == '\t' || r == wordJoiner {
			escaped.WriteRune(r)
		} else {
			escaped.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return strings.ReplaceAll(escaped.String(), "##[", `##\[`)
}

const wordJoiner = '\u2060'

func oneLine(text string) string { return escape(strings.ReplaceAll(text, "\n", `\n`)) }

// table aligns rows, of which the first is the header.
func (p *page) table(rows [][]string) {
	w := printers.GetNewTabWriter(p)
	for _, row := range rows {
		fmt.Fprintln(w, oneLine(strings.Join(row, "\t")))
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
