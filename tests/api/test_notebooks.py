import beam_quantiles as bq


def test_a_notebook_gets_a_table_in_which_names_stay_text():
    page = bq.Boundaries({"<script>": [1, 2]})._repr_html_()
    assert "<td>&lt;script&gt;</td>" in page and "<td>[1, 2]</td>" in page
