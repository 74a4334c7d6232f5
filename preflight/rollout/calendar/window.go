package calendar

import (
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
)

const day = 24 * time.Hour

type window struct {
	days []v1alpha1.Weekday
	// start and end count from the midnight before the start, as the clocks show it.
	start, end time.Duration
	zone       *time.Location
}

func parseWindow(w v1alpha1.Window, path *field.Path) (parsed window, errs field.ErrorList) {
	timeOfDay := func(name, text string) time.Duration {
		t, err := time.Parse("15:04", text)
		if err != nil {
			errs = append(errs, field.Invalid(path.Child(name), text, "must be a time of day such as 22:00"))
		}
		return time.Duration(t.Hour())*time.Hour + time.Duration(t.Minute())*time.Minute
	}
	parsed = window{days: w.Days, start: timeOfDay("start", w.Start), end: timeOfDay("end", w.End)}
	if parsed.end <= parsed.start {
		parsed.end += day
	}
	for i, name := range w.Days {
		if !slices.Contains(weekdays, name) {
			errs = append(errs, field.NotSupported(path.Child("days").Index(i), name, weekdays))
		}
	}
	parsed.zone = loadZone(w.TimeZone)
	if parsed.zone == nil {
		errs = append(errs, field.Invalid(path.Child("timeZone"), w.TimeZone, "must be a time zone such as Europe/Berlin"))
	}
	return parsed, errs
}

// zones holds the time zones that have been loaded, since that reads a file each time.
var zones sync.Map

// loadZone returns nil for an unknown name. "Local" would mean one thing to the manager, and another to the CLI.
func loadZone(name string) *time.Location {
	if zone, loaded := zones.Load(name); loaded {
		return zone.(*time.Location)
	}
	zone, err := time.LoadLocation(name)
	if err != nil || name == "Local" {
		return nil
	}
	zones.Store(name, zone)
	return zone
}

// weekdays is in the order of time.Weekday.
var weekdays = []v1alpha1.Weekday{"Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday"}

// next returns the first opening of the window that has not closed at a moment.
func (w window) next(t time.Time) (opens, closes time.Time) {
	year, month, date := t.In(w.zone).Date()
	for midnight := time.Date(year, month, date-1, 0, 0, 0, 0, time.UTC); ; midnight = midnight.Add(day) {
		if len(w.days) > 0 && !slices.Contains(w.days, weekdays[midnight.Weekday()]) {
			continue
		}
		opens, closes = w.whenClocksReach(midnight.Add(w.start)), w.whenClocksReach(midnight.Add(w.end))
		if closes.After(t) && closes.After(opens) {
			return opens, closes
		}
	}
}

// whenClocksReach is given a reading of the zone's clocks, as if that were UTC. It returns the first moment at which they
// show that or more. time.Date leaves open which moment it picks when they jump.
func (w window) whenClocksReach(reading time.Time) time.Time {
	before := reading.Add(-day).In(w.zone)
	_, offset := before.Zone()
	_, jump := before.ZoneBounds()
	moment := reading.Add(-time.Duration(offset) * time.Second)
	if jump.IsZero() || moment.Before(jump) {
		return moment
	}
	_, offset = jump.Zone()
	if moment = reading.Add(-time.Duration(offset) * time.Second); moment.Before(jump) {
		return jump.UTC()
	}
	return moment
}
