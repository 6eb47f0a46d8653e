tutti_folder(train COLD LIBRARIES nlohmann_json::nlohmann_json)
