// Posts to a URL a number of times, with trailers, and prints each outcome on a line.
package main

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"strconv"
	"strings"
)

func post(url, body string) string {
	request, err := http.NewRequest("POST", url, strings.NewReader(body))
	if err != nil {
		return err.Error()
	}
	request.Trailer = http.Header{"X-Sum": {body}}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	if _, err := io.Copy(io.Discard, response.Body); err != nil {
		return err.Error()
	}
	return fmt.Sprint(response.Proto, " ", response.StatusCode)
}

func main() {
	count, _ := strconv.Atoi(os.Args[2])
	for number := 0; number < count; number++ {
		fmt.Println(post(os.Args[1], strconv.Itoa(number)))
	}
}
