package observe

import (
	"reflect"
	"unique"
)

// shareStrings has an object use one copy of each text that other objects have too. Most of a cached object's text is such:
// its namespace, its owners, its labels' keys and its conditions.
func shareStrings(v reflect.Value) {
	switch v.Kind() {
	case reflect.String:
		if v.Len() > 0 && v.CanSet() {
			v.SetString(shared(v.String()))
		}
	case reflect.Pointer:
		shareStrings(v.Elem())
	case reflect.Slice:
		for i := range v.Len() {
			shareStrings(v.Index(i))
		}
	case reflect.Struct:
		for i := range v.NumField() {
			if field := v.Field(i); field.CanSet() {
				shareStrings(field)
			}
		}
	case reflect.Map:
		if texts, ok := v.Interface().(map[string]string); ok && len(texts) > 0 {
			smaller := make(map[string]string, len(texts))
			for key, value := range texts {
				smaller[shared(key)] = shared(value)
			}
			v.Set(reflect.ValueOf(smaller))
		}
	default:
	}
}

// shared forgets a text at the next garbage collection, so it keeps nothing alive. A list brings many objects between two.
func shared(text string) string { return unique.Make(text).Value() }
