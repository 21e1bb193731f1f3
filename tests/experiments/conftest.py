import pytest

FIND_CLIPPED_TEXT = """() => [...document.body.querySelectorAll(':not(thead, thead *)')]
    .filter(element => element.textContent.trim() || element.matches('img'))
    .filter(element => {
        const box = element.getBoundingClientRect();
        const overflows = element.clientWidth && element.scrollWidth > element.clientWidth + 1;
        return !box.width || box.left < 0 || box.right > innerWidth || overflows;
    })
    .map(element => element.outerHTML.slice(0, 80))"""
FIND_UNLABELLED_CELLS = """() => [...document.querySelectorAll('td:not(:first-child, :empty)')]
    .filter(cell => {
        const header = cell.closest('table').rows[0].cells[cell.cellIndex];
        const label = getComputedStyle(cell, '::before').content;
        return !header.offsetWidth && label !== JSON.stringify(header.textContent);
    })
    .map(cell => cell.outerHTML)"""


@pytest.fixture
def assert_readable(page):
    """Asserts that the open page hides or clips nothing, and that every cell has a column name."""

    def assert_readable_at_all_widths():
        for width in (1200, 1024, 940, 768, 390, 360):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate(FIND_CLIPPED_TEXT) == [], width
            assert page.evaluate(FIND_UNLABELLED_CELLS) == [], width

    return assert_readable_at_all_widths
