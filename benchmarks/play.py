"""How soon the playground redraws as one of 200 points is dragged: python benchmarks/play.py [PICTURE.png]

The time runs from the pointer's event to the end of the frame that shows the moved point with its new boundary.
It needs chromium.
"""

import re
import shutil
import subprocess
import sys

import numpy as np
from playwright.sync_api import sync_playwright

STOPWATCH = """() => {
  window.times = [];
  let start;
  addEventListener("pointermove", event => (start = event.timeStamp), true);
  const painted = () => requestAnimationFrame(() => setTimeout(() => times.push(performance.now() - start)));
  new MutationObserver(painted).observe(document.getElementById("dots"), { attributes: true, subtree: true });
}"""


def drag(tab, kernel, moves=40):
    tab.reload()
    tab.select_option("#example", "Spirals")
    tab.select_option("[name=kernel]", kernel)
    tab.wait_for_selector("#run:enabled")
    tab.hover("#rows tr:first-child")
    box = tab.locator("#chosen").bounding_box()
    x = box["x"] + box["width"] / 2
    y = box["y"] + box["height"] / 2
    tab.mouse.move(x, y)
    tab.mouse.down()
    tab.evaluate(STOPWATCH)
    for move in range(1, moves + 1):
        tab.mouse.move(x + 3 * move * np.sign(680 - x), y)
        tab.wait_for_function(f"() => times.length >= {move}", polling=40)
    tab.mouse.up()
    return tab.evaluate("times")


def main(picture=None):
    command = [sys.executable, "-m", "dualsvm", "play", "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server, sync_playwright() as tools:
        try:
            browser = tools.chromium.launch(executable_path=shutil.which("chromium"))
            tab = browser.new_page(viewport={"width": 1360, "height": 876})
            tab.set_default_timeout(200_000)
            tab.goto(re.search(r"http\S+", server.stdout.readline())[0])
            if picture:
                tab.wait_for_selector("#run:enabled")
                tab.fill("#step", "17")
                tab.locator("#step").blur()
                tab.wait_for_selector("text=Step 17")
                tab.hover("#rows tr:nth-child(6)")
                tab.screenshot(path=picture)
            for kernel in ("rbf", "laplace", "poly", "linear"):
                median, slow = np.percentile(drag(tab, kernel), [50, 95])
                print(f"{kernel:8} median {median:3.0f} ms, 95th percentile {slow:3.0f} ms", flush=True)
        finally:
            server.terminate()


if __name__ == "__main__":
    main(*sys.argv[1:])
