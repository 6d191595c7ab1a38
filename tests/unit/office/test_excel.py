import office_files as office
import pytest


@pytest.mark.parametrize(("level", "is_removed"), [(200, True), (0, False)], ids=["pale", "letterhead"])
def test_header_image_is_removed_only_if_it_is_pale(remover, tmp_path, level, is_removed):
    image = office.create_lettering(level)
    report = remover.remove(office.write_xlsx(tmp_path / "input.xlsx", "&LR&&D Ltd&C&G", header_image=image))
    sheet = office.read_parts(report.output)["xl/worksheets/sheet1.xml"].decode()
    assert ("&amp;LR&amp;&amp;D Ltd&amp;C<" in sheet, "legacyDrawingHF" in sheet) == (is_removed, not is_removed)
    assert "<legacyDrawing " in sheet
    assert bool(office.find_parts_containing(report.output, image)) is not is_removed


@pytest.mark.parametrize(("level", "is_removed"), [(200, True), (0, False)])
def test_background_is_removed_only_if_it_is_pale(remover, tmp_path, level, is_removed):
    image = office.create_lettering(level)
    report = remover.remove(office.write_xlsx(tmp_path / "input.xlsx", background=image))
    assert (len(report.marks), len(report.left)) == (is_removed, not is_removed)
    assert bool(office.find_parts_containing(report.output, image)) is not is_removed


def test_header_image_with_missing_file_is_ignored(remover, tmp_path):
    path = office.write_xlsx(tmp_path / "input.xlsx", "&C&G", header_image=office.create_lettering(200))
    parts = office.read_parts(path)
    parts["xl/drawings/vmlDrawing2.vml"] = parts["xl/drawings/vmlDrawing2.vml"].replace(b'"rId1"', b'"rId9"')
    assert remover.remove(office.write_parts(path, parts)).status == "unchanged"
