from fab.lessons.store import Lesson, save_lesson
from fab.project import Project


def test_list_names_a_lesson_file_that_cannot_be_read(repo):
    save_lesson(Project(repo.root), Lesson("1", "f", "make", "error", "Fixed.", "ab12", "2026"))
    repo.write_file(".fab-run/lessons/f-2.json", '{"id": "2",}')
    result = repo.run_fab("lessons", "list")
    assert result.stdout == "1  ab12  make: Fixed.\n"
    assert "f-2.json cannot be read" in result.stderr
