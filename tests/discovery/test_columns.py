"""What a table's columns become."""

from tracker.config.model import TableConfig
from tracker.discovery.columns import survey_table
from tracker.tables import read_table


def test_a_remark_after_a_unit_is_dropped_unless_it_tells_columns_apart(tmp_path):
    header = "time;Temp, °C (LGR S/N: 20089046, SEN S/N: 20089046);RH, % (indoor);RH, % (outdoor)\n"
    rows = (f"2026-03-02 09:0{n};{20 + n % 3 / 10};{40.5 + n % 4};{70.5 - n % 5}\n" for n in range(9))
    (path := tmp_path / "logger.csv").write_text(header + "".join(rows), encoding="utf-8")
    table = read_table(path)
    found = [(field.name, field.unit) for field in survey_table(table, {}).types[0].fields]
    assert found == [("temp", "°C"), ("rh_indoor", "%"), ("rh_outdoor", "%")]
    assert table.column("temp")[0] == 20


def test_a_part_of_the_clock_is_no_field(tmp_path):
    rows = (f"2026-03-02,09:0{n}:00,0,{200.5 + n % 3}\n" for n in range(9))
    (path := tmp_path / "sonde.csv").write_text(
        "Date,Time (HH:MM:SS),Time (Fract. Sec),ORP mV\n" + "".join(rows)
    )
    table = read_table(path)
    assert table.units == {"ORP mV": "mV"}
    assert [field.name for field in survey_table(table, {}).types[0].fields] == ["orp"]


def test_any_files_name_gives_an_entity_that_a_config_accepts(tmp_path):
    (path := tmp_path / "CO₂ +1.csv").write_text("time,level\n2026-03-02 09:00,1.5\n2026-03-02 09:05,1.7\n")
    assert TableConfig(**survey_table(read_table(path), {}).types[0].table).sole_entity == "co₂_1"
