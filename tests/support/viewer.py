"""Reading the viewer's pages without a browser."""

import html
import json
import re
import urllib.error
import urllib.request
from urllib.parse import urlencode


class Answer:
    def __init__(self, address, method="GET"):
        request = urllib.request.Request(address, method=method)
        try:
            response = urllib.request.urlopen(request)
        except urllib.error.HTTPError as error:
            response = error
        with response:
            self.status, self.headers = response.status, response.headers
            self.html = response.read().decode()

    def all(self, pattern):
        return [html.unescape(each) for each in re.findall(pattern, self.html)]

    @property
    def listed(self):
        return self.all(r"<b>([^<]*)</b><small>")

    @property
    def data(self):
        return json.loads(re.search(r'id="data"[^>]*>(.*?)</script>', self.html)[1])

    @property
    def columns(self):
        return [arm["name"] for arm in self.data["case"]["arms"]]

    @property
    def headline(self):
        return re.sub("</?code>", "`", self.all("<h1>(.*?)</h1>")[0])


def address(viewer, page="", **parameters):
    return f"{viewer.url.rpartition('/')[0]}/{page}?{urlencode(parameters, doseq=True)}"


def get(viewer, page="", **parameters):
    return Answer(address(viewer, page, **parameters))
