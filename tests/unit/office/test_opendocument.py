import office_files as office

from fewrnet.office.opendocument import VERSIONS_NOTE


def test_saved_versions_and_watermark_property_are_deleted(remover, tmp_path):
    versions = {"Versions/Version1": office.MARK_TEXT, "VersionList.xml": "<list/>"}
    report = remover.remove(office.write_odt(tmp_path / "input.odt", **versions))
    assert (report.status, report.notes) == ("cleaned", [VERSIONS_NOTE])
    assert office.find_parts_containing(report.output, office.MARK_TEXT.encode()) == []
    assert office.find_parts_containing(report.output, b"Version") == []
    assert office.find_parts_containing(report.output, b"Amount") == ["content.xml"]
