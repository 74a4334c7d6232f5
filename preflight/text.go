package preflight

import (
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"
)

const (
	maxQuotedBytes = 256
	maxListedItems = 10
)

// Quote makes text from outside safe for a condition, an event or a terminal: one line, no control
// characters, and of bounded length.
func Quote(text string) string {
	return strconv.Quote(Truncate(text, maxQuotedBytes))
}

// Truncate shortens text to at most limit bytes, between two characters, and marks the cut.
func Truncate(text string, limit int) string {
	const mark = "..."
	if len(text) <= limit {
		return text
	}
	cut := limit - len(mark)
	for cut > 0 && !utf8.RuneStart(text[cut]) {
		cut--
	}
	return text[:cut] + mark
}

// Bullets writes one item a line, as Cluster API's conditions do. A long list is cut short.
func Bullets(items []string) string {
	if len(items) == 0 {
		return ""
	}
	return "* " + List(items, "\n* ")
}

// List joins items with a separator. A long list is cut short.
func List(items []string, separator string) string {
	if len(items) <= maxListedItems {
		return strings.Join(items, separator)
	}
	return fmt.Sprintf("%s%sand %d more", strings.Join(items[:maxListedItems], separator), separator, len(items)-maxListedItems)
}

// Count writes a number with its noun: "1 minor", "2 minors".
func Count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
