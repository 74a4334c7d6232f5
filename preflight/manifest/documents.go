package manifest

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"regexp"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/yaml"
)

// object is a document before its kind is known.
type object = map[string]any

func text(fields object, key string) string {
	value, _ := fields[key].(string)
	return value
}

// documents yields each YAML or JSON document of a file. One that is broken spoils no other.
func documents(data []byte) iter.Seq2[any, error] {
	return func(yield func(any, error) bool) {
		data, err := normalize(data)
		if err != nil {
			yield(nil, err)
			return
		}
		for line, document := range split(data) {
			values, err := parse(document)
			if err != nil && !yield(nil, fmt.Errorf("the document that starts on line %d: %w", line, err)) {
				return
			}
			for _, value := range values {
				if !yield(value, nil) {
					return
				}
			}
		}
	}
}

// normalize gives UTF-8 with Unix line ends. Windows PowerShell redirects into UTF-16, and files
// that were joined have a byte-order mark at the start of each.
func normalize(data []byte) ([]byte, error) {
	data, _, err := transform.Bytes(unicode.BOMOverride(encoding.Nop.NewDecoder()), data)
	if err != nil {
		return nil, err
	}
	if bytes.IndexByte(data, 0) >= 0 {
		return nil, errors.New("this is neither UTF-8 text nor UTF-16 with a byte-order mark")
	}
	for _, swap := range [][2]string{{"\r\n", "\n"}, {"\r", "\n"}, {"\n\uFEFF", "\n"}} {
		if bytes.Contains(data, []byte(swap[0])) {
			data = bytes.ReplaceAll(data, []byte(swap[0]), []byte(swap[1]))
		}
	}
	// Another encoding's letters can only be in comments and free text, which decide nothing.
	return bytes.ToValidUTF8(data, []byte("\uFFFD")), nil
}

var (
	marker         = regexp.MustCompile(`^(---|\.\.\.)(\s|$)`)
	startsLikeJSON = regexp.MustCompile(`^(\s*#.*\n)*\s*[{\[]`)
	commentLine    = regexp.MustCompile(`(?m)^[ \t]*#.*$`)
)

// split yields each YAML document with the number of its first line.
func split(data []byte) iter.Seq2[int, []byte] {
	return func(yield func(int, []byte) bool) {
		start, offset, first, number := 0, 0, 1, 0
		for line := range bytes.Lines(data) {
			number++
			if (line[0] == '-' || line[0] == '.') && marker.Match(line) {
				if !yield(first, data[start:offset]) {
					return
				}
				start, first = offset+len("---"), number
			} else if bytes.HasPrefix(line, []byte("%YAML")) {
				start = offset + len(line)
			}
			offset += len(line)
		}
		yield(first, data[start:])
	}
}

// parse reads one YAML document, or a run of JSON values such as jq writes.
func parse(document []byte) ([]any, error) {
	if startsLikeJSON.Match(document) {
		// After one JSON value the rest must be JSON too. YAML's parser would stop, and drop it.
		if values, err := parseJSON(withoutComments(document)); err == nil || len(values) > 0 {
			return values, err
		}
	}
	// YAML would let the second object's keys replace the first's without a word.
	if bytes.Count(append([]byte("\n"), document...), []byte("\nkind:")) > 1 {
		return nil, errors.New(`it has more than one kind; is a "---" missing?`)
	}
	converted, err := yaml.YAMLToJSON(document)
	if err != nil {
		return nil, err
	}
	return parseJSON(converted)
}

func parseJSON(data []byte) ([]any, error) {
	var values []any
	for decoder := json.NewDecoder(bytes.NewReader(data)); ; {
		var raw json.RawMessage
		if err := decoder.Decode(&raw); errors.Is(err, io.EOF) {
			return values, nil
		} else if err != nil {
			return values, err
		}
		var value any
		if err := utiljson.Unmarshal(raw, &value); err != nil {
			return nil, err
		}
		values = append(values, value)
	}
}

func withoutComments(document []byte) []byte {
	if !bytes.ContainsRune(document, '#') {
		return document
	}
	return commentLine.ReplaceAll(document, nil)
}
