#include "io/data/formats/tables/personal_names.h"

#include <algorithm>
#include <cctype>
#include <string>

#include "io/data/dataset/words.h"

namespace tutti {
namespace {

// Each word has a blank on both sides. Names that are better known as words, places or months, such
// as Mark, Victoria and April, are left out.
constexpr std::string_view kTitles = " dr miss mr mrs ms prof ";
constexpr std::string_view kGivenNames =
    " aaron abdul abigail adam aditya adrian ahmad ahmed aisha akira alan albert alberto alejandro "
    "alessandro alex alexander alexandra alexei ali alice alicia alison amanda amina amir amit "
    "amy ana anders andrea andreas andrew andrzej andy angela anil anita anjali ann anna anne "
    "anthony antoine antonio arjun arthur ashley ayesha barbara ben benjamin beth betty bjorn bob "
    "brandon brenda brian bruce bruno camille carl carla carlos carmen carol caroline catherine "
    "charles cheryl chiara chinedu chloe chris christian christina christine christopher claire "
    "claudia craig cynthia daniel daniela dave david deborah deepak denise dennis diana diane "
    "diego dmitri donald donna doris dorothy douglas dylan eduardo edward elena elizabeth ella "
    "ellen emeka emily emma eric erik erin ethan eva eve evelyn farah fatima felix fernando fiona "
    "francesca francesco francisco frank fred gabriel gabriela gary george giovanni giulia "
    "giuseppe gloria grace greg gregory hana hannah hans harold harry hassan heather heidi helen "
    "henry hiroshi hugo hussein ian ibrahim igor ines ingrid irina isabel isabella ivan jack "
    "jacob jacqueline jacques james jane janet jason javier jean jeff jeffrey jennifer jeremy "
    "jerry jessica jill jim joan joao joe johan john jonas jonathan jorge jose josé joseph joshua "
    "joyce juan judith judy julia julie justin karen karl kate katarzyna katherine kathleen keith "
    "kelly kenji kenneth kevin kimberly klaus kwame kyle larry lars laura lauren leila leo liam "
    "linda lisa luca lucas lucia lucy luis luke manuel marco marcus margaret maria maría marie "
    "mario marta martha martin mary matteo matthew megan mehmet mei melissa mia michael michelle "
    "miguel mike mohamed mohammed monica muhammad mustafa nadia nancy natalia natalie natasha "
    "nathan neha nicholas nicolas nicole nikolai nina noah olga oliver olivia omar oscar pablo "
    "pamela paolo patricia patrick paul paula pedro peter philip pierre piotr pooja priya rachel "
    "rafael rahul raj rajesh ravi raymond rebecca ricardo richard robert roberto roger ronald "
    "rosa ruth ryan sam samantha samuel sandra sanjay sara sarah scott sean sebastian sergei "
    "sergio sharon shirley simon sofia sophia sophie stefan stephanie stephen steve steven sunil "
    "suresh susan sven takashi tatiana teresa thomas tim timothy tom tony tyler ursula valentina "
    "vanessa victor vijay vikram vincent vladimir walter wei wendy william wolfgang xavier yan "
    "yasmin yuki yusuf zachary zainab zoe ";

bool begins_with_one_of(std::string_view words, std::string_view text) {
  std::string first = " ";
  for (const unsigned char letter : text.substr(0, text.find_first_of(" ._-")))
    first += static_cast<char>(std::tolower(letter));
  return words.find(first + ' ') != std::string_view::npos;
}

}  // namespace

bool is_personal_name(std::string_view cell) {
  constexpr int kMostBlanks = 4;
  const auto blanks = std::ranges::count(cell, ' ');
  if (blanks > kMostBlanks || cell.find_first_of("0123456789") != std::string_view::npos)
    return false;
  if (const size_t comma = cell.find(','); comma != std::string_view::npos) {
    const std::string_view rest = trimmed(cell.substr(comma + 1));
    if (begins_with_one_of(kGivenNames, rest)) return true;
    if (rest.find(' ') != std::string_view::npos && begins_with_one_of(kTitles, rest)) return true;
  }
  return begins_with_one_of(kGivenNames, cell) || (blanks > 0 && begins_with_one_of(kTitles, cell));
}

}  // namespace tutti
